// What a pass knows of one task, and the linear algebra that a team of TEAM >= R threads does on it.
//
// A pass multiplies a task's rows by a basis of K columns, giving A = [Z y] of R + 1 columns, where Z = X U.
// If CENTRED, the basis ends in a mean, and y stands for y - X mean. The file of each pass defines:
//
//   Fit                   what it keeps of a task
//   solve(trial, task, fit)   which finds that from A'A
//   weight(fit, a, c)     linear in a row a of A. The pass returns the sum over all rows of x * weight, (width, K)
//   term(fit, n)          for n < TERMS. The pass returns their sums over the tasks too

constexpr int K = R + CENTRED;
constexpr int PAIRS = (R + 1) * (R + 2) / 2;  // in the lower triangle of A'A
constexpr int HALVES = SPLIT ? 2 : 1;  // if SPLIT, a task's first half fits it, and all sums run over the second

// A'A for each half. It is summed in long precision, since ||e||^2 comes from it by cancellation.
struct Gram {
    LongSum at[HALVES * PAIRS];
};

// One data set with its arguments, field for field as in `launch.py`. Rows are numbered in task order.
struct Trial {
    const real* X;
    const long long* order;        // each row's place in X, or null if they agree
    const double* y;               // or null for zeros
    const long long* offsets;      // each task's first row, and the end
    const long long* block_tasks;  // each block's first task, and the end
    const long long* task_pieces;  // each task's first piece, and the end; null if no task is cut up
    const Row<K>* basis;
    const double* by_task;  // the pass's own argument for each task, or null
    const double* by_row;   // a weight on each row of Z in `weight`, or null
    double* vectors;        // (tasks, R) results, or null
    double* matrices;       // (tasks, R, R) results, or null
    double* numbers;        // (tasks,) results, or null
    double* sums;           // (K, width), and then the terms
    double* block_sums;     // the same for each block
    Gram* piece_grams;
    real* crosses;  // X'A as (R + 1, width), for each piece and then for each block
    long long n_tasks, n_blocks, n_pieces;
    int d;
    int width;                  // d, and 1 more for an intercept
    int tile_tasks, tile_rows;  // the most that a tile has room for
    double variance;
};

// One member's view of its team's task.
struct Task {
    long long number, size;
    const Gram& gram;
    int member;
    bool active;  // an idle team repeats another's work, and writes nothing

    __device__ bool leads() const { return active && member == 0; }
    __device__ bool writes() const { return active && member < R; }
    __device__ long long rows_fitted() const { return SPLIT ? size / 2 : size; }
    __device__ long long rows_used() const { return SPLIT ? size - size / 2 : size; }

    __device__ LongSum entry(int half, int i, int j) const {
        return gram.at[half * PAIRS + (i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i)];
    }

    // Entry j of this member's row of Z'[Z y], on the rows that fit the task. Spare members hold zeros.
    __device__ double equation(int j) const { return member < R ? entry(0, member, j).value() : 0.0; }
};

__device__ double from_member(double value, int member) { return __shfl_sync(WHOLE_WARP, value, member, TEAM); }

// The factors L D L' of sign * Z'Z + ridge * I. Each member holds a row: of L left of the diagonal, then of D L'.
struct Factors {
    double row[R];
    double inverse_pivot = 1.0;
    bool definite = true;  // whether every pivot is above `least`

    __device__ Factors(const Task& task, double sign, double ridge, double least = 0.0) {
#pragma unroll
        for (int j = 0; j < R; j++) row[j] = sign * task.equation(j) + (j == task.member ? ridge : 0.0);
#pragma unroll
        for (int p = 0; p < R; p++) {
            double pivot = from_member(row[p], p);
            double inverse = 1.0 / pivot;
            definite &= pivot > least;
            if (task.member == p) inverse_pivot = inverse;
            if (task.member > p) row[p] *= inverse;
#pragma unroll
            for (int j = p + 1; j < R; j++) {
                double above = from_member(row[j], p);
                if (task.member > p) row[j] -= row[p] * above;
            }
        }
    }

    // This member's entry of the solution, from its entry of the right-hand side.
    __device__ double solve(double b, int member) const {
#pragma unroll
        for (int p = 0; p < R - 1; p++) {
            double known = from_member(b, p);
            if (member > p) b -= row[p] * known;
        }
#pragma unroll
        for (int p = R - 1; p > 0; p--) {
            double known = from_member(b * inverse_pivot, p);
            if (member < p) b -= row[p] * known;
        }
        return member < R ? b * inverse_pivot : 0.0;
    }
};

struct Residual {
    double pull;     // this member's entry of Z'e
    double squares;  // ||e||^2
};

// What is left of y by e = y - Z v, on the rows that the sums use. Each member gives its entry of v.
__device__ Residual residual(const Task& task, double v) {
    int own = task.member < R ? task.member : R;
    LongSum pull = task.entry(HALVES - 1, own, R);
    LongSum along_y = task.entry(HALVES - 1, R, R);
    auto subtract = [](LongSum& sum, LongSum entry, double times) {
        sum.add_product(entry.high, -times);
        sum.low -= entry.low * times;
    };
    for (int j = 0; j < R; j++) {
        double v_j = from_member(v, j);
        subtract(pull, task.entry(HALVES - 1, own, j), v_j);
        subtract(along_y, task.entry(HALVES - 1, R, j), v_j);
    }
    double squares = along_y.value() - team_sum(v * pull.value(), TEAM);
    return {pull.value(), squares < 0.0 ? 0.0 : squares};
}

// y - z'v, for a row a = (z, y).
__device__ double error_of(const double* a, const double* v) {
    double error = a[R];
#pragma unroll
    for (int j = 0; j < R; j++) error -= a[j] * v[j];
    return error;
}
