// The sums of `Marginal`, in its notation, with the tasks' weights in `by_task` if there are any.
// `vectors` gets z, `matrices` P, and `numbers` the deviances.

constexpr int TERMS = 4 * K * K + 2;  // four matrices, padded to K x K; the squares; the log gain
constexpr double LARGEST_RIDGE = 1e300;  // ends the search on data that are not finite

struct Fit {
    double u[K];
    double P[R][R];
    double learned[R];  // the diagonal of I - P, without the cancellation
    double share, freedom, squares, log_gain;
};

__device__ void solve(const Trial& trial, const Task& task, Fit& fit) {
    int i = task.member;
    double ridge = trial.variance;
    Factors factors(task, 1.0, ridge);
    // Rounding can make a singular Gram matrix indefinite.
    while (__any_sync(WHOLE_WARP, !factors.definite && 0.0 < ridge && ridge < LARGEST_RIDGE)) {
        if (!factors.definite) ridge *= 4;
        factors = Factors(task, 1.0, ridge);
    }
    double z = factors.solve(task.equation(R), i);
    double learned = 0.0;
#pragma unroll 1
    for (int j = 0; j < R; j++) {
        double covariance = factors.solve(i == j ? ridge : 0.0, i);
        learned += task.equation(j) * covariance;
        if (task.writes()) fit.P[i][j] = covariance;
        if (task.writes() && trial.matrices) trial.matrices[(task.number * R + i) * R + j] = covariance;
    }
    learned /= ridge;
    double freedom = task.size - team_sum(learned, TEAM);
    double log_gain = -team_sum(i < R ? log(factors.inverse_pivot * trial.variance) : 0.0, TEAM);
    double z_squares = team_sum(z * z, TEAM);
    double squares = residual(task, z).squares;

    if (task.writes()) {
        fit.u[i] = z;
        fit.learned[i] = learned;
        if (trial.vectors) trial.vectors[task.number * R + i] = z;
    }
    if (task.leads()) {
        fit.u[R] = 1.0;
        fit.share = trial.by_task ? trial.by_task[task.number] : 1.0;
        fit.freedom = freedom < 0.0 ? 0.0 : freedom;
        fit.squares = squares;
        fit.log_gain = log_gain;
        if (trial.numbers) trial.numbers[task.number] = squares / trial.variance + z_squares + log_gain;
    }
}

// A row of e u' - [Z P, 0].
__device__ double weight(const Fit& fit, const double* a, int c) {
    double value = error_of(a, fit.u) * fit.u[c];
    if (c < R) {
        const volatile Fit& in_memory = fit;  // or the compiler holds all of P in registers, and spills others
#pragma unroll
        for (int j = 0; j < R; j++) value -= a[j] * in_memory.P[j][c];
    }
    return fit.share * value;
}

__device__ double term(const Fit& fit, int n) {
    enum { SECOND, WEIGHTED, RELIABILITY, WEIGHTED_COVARIANCE, SCALARS };
    int matrix = n / (K * K);
    int i = max(n / K % K, n % K);  // the lower triangle stands for both, so that the sums are symmetric
    int j = min(n / K % K, n % K);
    double value = 0.0;
    if (matrix == SECOND) value = fit.u[i] * fit.u[j];
    if (matrix == WEIGHTED) value = fit.freedom * fit.u[i] * fit.u[j];
    if (matrix == RELIABILITY && i < R) value = i == j ? fit.learned[i] : -fit.P[i][j];
    if (matrix == WEIGHTED_COVARIANCE && i < R) value = fit.freedom * fit.P[i][j];
    if (matrix == SCALARS) value = n == TERMS - 2 ? fit.squares : fit.log_gain;
    return fit.share * value;
}
