// The pass at each task's least-squares v, which `vectors` gets.
// If there are `numbers`, tasks are selected as in Algorithm 2, and they get 1 or 0 for a task kept or dropped.

constexpr double PIVOT_MARGIN = 1e6;  // pivots only bound the smallest eigenvalue from above
constexpr int MOST_SWEEPS = 40;       // Jacobi's method converges quadratically, and so needs far fewer
constexpr double NEGLIGIBLE = 1e-30;  // as a squared cosine or a squared share of the trace: rounding error

// This member's entry of pinv(Z'Z) Z'y, by one-sided Jacobi. Members rotate their columns of Z'Z / trace in pairs
// until all are orthogonal, and each is then an eigenvector times its eigenvalue.
__device__ double minimum_norm(const Task& task, double trace) {
    double scale = trace == 0.0 ? 0.0 : 1.0 / trace;
    double column[R];
#pragma unroll
    for (int j = 0; j < R; j++) column[j] = scale * task.equation(j);

    bool rotated = true;
    for (int sweep = 0; sweep < MOST_SWEEPS && __any_sync(WHOLE_WARP, rotated); sweep++) {
        rotated = false;
#pragma unroll 1
        for (int pairing = 1; pairing < TEAM; pairing++) {
            double other[R];
            double own_square = 0.0, overlap = 0.0;
#pragma unroll
            for (int j = 0; j < R; j++) {
                other[j] = __shfl_xor_sync(WHOLE_WARP, column[j], pairing);
                own_square = fma(column[j], column[j], own_square);
                overlap = fma(column[j], other[j], overlap);
            }
            double other_square = __shfl_xor_sync(WHOLE_WARP, own_square, pairing);
            bool both_count = fmin(own_square, other_square) > NEGLIGIBLE;
            if (both_count && overlap * overlap > own_square * other_square * NEGLIGIBLE) {
                // The two turn opposite ways, even if their columns are equally long.
                bool comes_first = task.member < (task.member ^ pairing);
                bool longer = own_square == other_square ? comes_first : own_square > other_square;
                double gap = fabs(own_square - other_square) / 2;
                double tangent = (longer ? overlap : -overlap) / (gap + sqrt(fma(gap, gap, overlap * overlap)));
                double cosine = rsqrt(fma(tangent, tangent, 1.0));
#pragma unroll
                for (int j = 0; j < R; j++) column[j] = cosine * (column[j] + tangent * other[j]);
                rotated = true;
            }
        }
    }

    double square = 0.0, along = 0.0;
#pragma unroll
    for (int j = 0; j < R; j++) {
        square += column[j] * column[j];
        along += column[j] * (scale * task.entry(0, R, j).value());
    }
    double eigenvalue = sqrt(square);
    double largest = eigenvalue;
    for (int step = 1; step < TEAM; step *= 2) largest = fmax(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
    along = eigenvalue <= SINGULAR * largest ? 0.0 : along / (square * eigenvalue);
    double v = 0.0;
#pragma unroll
    for (int j = 0; j < R; j++) {
        double v_j = team_sum(along * column[j], TEAM);
        if (j == task.member) v = v_j;
    }
    return v;
}

__device__ void solve(const Trial& trial, const Task& task, Fit& fit) {
    bool kept = true;
    if (trial.numbers) {
        kept &= Factors(task, 1.0, -LOWEST_KEPT * task.rows_fitted()).definite;
        kept &= Factors(task, -1.0, HIGHEST_KEPT * task.rows_fitted()).definite;
    }
    double trace = team_sum(task.equation(task.member), TEAM);
    Factors factors(task, 1.0, 0.0, PIVOT_MARGIN * SINGULAR * trace);
    double v = factors.solve(task.equation(R), task.member);
    if (__any_sync(WHOLE_WARP, kept && !factors.definite)) {
        double shortest = minimum_norm(task, trace);
        if (!factors.definite) v = shortest;
    }
    if (!kept) v = 0.0;
    double squares = residual(task, v).squares;

    if (task.writes()) trial.vectors[task.number * R + task.member] = fit.v[task.member] = v;
    if (task.leads()) {
        fit.rows = task.rows_used();
        fit.squares = kept ? squares : 0.0;
        if (trial.numbers) trial.numbers[task.number] = kept;
    }
}
