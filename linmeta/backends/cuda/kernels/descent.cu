// The sums of `Pass` at task vectors v: the descent, then the curvature and twice the loss.

constexpr int TERMS = R * R + 1;

struct Fit {
    double v[R];
    double rows, squares;
};

__device__ double weight(const Fit& fit, const double* a, int c) { return error_of(a, fit.v) * fit.v[c]; }

__device__ double term(const Fit& fit, int n) {
    return n < R * R ? fit.rows * (fit.v[n / R] * fit.v[n % R]) : fit.squares;
}
