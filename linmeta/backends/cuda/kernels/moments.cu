// The moment product: the sum of X' (row weights * Z + task weight * y y'Z). The weights are `by_row` and `by_task`.

constexpr int TERMS = 0;

struct Fit {
    double along[R];  // task weight * Z'y
};

__device__ void solve(const Trial& trial, const Task& task, Fit& fit) {
    if (task.writes()) fit.along[task.member] = trial.by_task[task.number] * task.equation(R);
}

__device__ double weight(const Fit& fit, const double* a, int c) { return a[c] + a[R] * fit.along[c]; }

__device__ double term(const Fit&, int) { return 0.0; }
