// The pass at the v in `by_task`. `vectors` gets Z'e. With no y, the descent is minus the normal product.

__device__ void solve(const Trial& trial, const Task& task, Fit& fit) {
    long long place = task.number * R + task.member;
    double v = task.member < R ? trial.by_task[place] : 0.0;
    Residual left = residual(task, v);
    if (task.writes()) fit.v[task.member] = v;
    if (task.writes() && trial.vectors) trial.vectors[place] = left.pull;
    if (task.leads()) {
        fit.rows = task.size;
        fit.squares = left.squares;
    }
}
