// A tile: some adjacent rows of a trial in shared memory, with what a block computes from them.

constexpr int A_PITCH = (R + 1) | 1;  // odd, against bank conflicts
constexpr int LOADS = 64 / sizeof(real);  // that a thread has in flight, to cover the latency of global memory
static_assert(sizeof(Gram) + sizeof(Fit) <= TASK_BYTES, "`variants.py` leaves too little room for a task");

// The last i in [0, count) with rising[i] <= value.
__device__ long long last_up_to(const long long* rising, long long count, long long value) {
    long long low = 0;
    while (count > 1) {
        long long half = count / 2;
        if (rising[low + half] <= value) low += half;
        count -= half;
    }
    return low;
}

// Adds a row to a column of a matrix in global memory. All loads come first, so that they overlap.
template <int N, class Sum> __device__ void add_to_column(Sum* column, int step, const Row<N>& row, bool afresh) {
    Sum before[N];
#pragma unroll
    for (int c = 0; c < N; c++) before[c] = afresh ? 0 : column[c * step];
#pragma unroll
    for (int c = 0; c < N; c++) column[c * step] = before[c] + row.at[c];
}

extern __shared__ Row<1> shared_memory[];

struct Tile {
    const Trial& trial;
    long long begin;  // the first row
    int n_rows;

    // Shared memory holds these, in this order. `variants.py` adds up their sizes.
    __device__ Gram* grams() const { return (Gram*)shared_memory; }
    __device__ Fit* fits() const { return (Fit*)(grams() + trial.tile_tasks); }
    template <int N> __device__ Row<N>* weights() const {
        return (Row<N>*)((char*)shared_memory + trial.tile_tasks * TASK_BYTES);
    }
    __device__ double* A() const { return (double*)(weights<R + 1>() + trial.tile_rows); }
    __device__ real* X() const { return (real*)(A() + trial.tile_rows * A_PITCH); }
    __device__ int pitch() const { return trial.width | 1; }

    // Copies the rows of X and y. Adjacent threads read adjacent entries. No other function reads X.
    __device__ void load() const {
        int d = trial.d;
        int padding = pitch() - d;
        real* target = X();
        int entries = n_rows * d;
        unsigned reciprocal = 0x7fffffffu / d + 1;  // divides by d exactly, while entries * d < 2^31
        const long long* order = trial.order;
        const real* source = trial.X + begin * d;
        for (int first = threadIdx.x; first < entries; first += LOADS * THREADS) {
            real loaded[LOADS];
#pragma unroll
            for (int n = 0; n < LOADS; n++) {
                int entry = first + n * THREADS;
                if (entry >= entries) continue;
                long long row = begin + __umulhi(2 * entry, reciprocal);
                loaded[n] = __ldcs(source + entry + (order ? (order[row] - row) * d : 0));  // spares the caches
            }
#pragma unroll
            for (int n = 0; n < LOADS; n++) {
                int entry = first + n * THREADS;
                if (entry < entries) target[entry + __umulhi(2 * entry, reciprocal) * padding] = loaded[n];
            }
        }
        for (int row = threadIdx.x; row < n_rows; row += THREADS) {
            A()[row * A_PITCH + R] = trial.y ? trial.y[begin + row] : 0.0;
            if (trial.width > d) X()[row * pitch() + d] = 1;
        }
    }

    // Fills X and A.
    __device__ void read() const {
        load();
        __syncthreads();
        multiply(X(), n_rows, pitch(), trial.width, 1, trial.basis, [&](int row, const Row<K>& projected) {
#pragma unroll
            for (int c = 0; c < R; c++) A()[row * A_PITCH + c] = projected.at[c];
            if (CENTRED) A()[row * A_PITCH + R] -= projected.at[K - 1];
        });
        __syncthreads();
    }

    // Adds the rows to the Gram matrices of their tasks, or starts these afresh.
    __device__ void add_grams(long long first_task, int n_tasks, bool afresh) const {
        const long long* offsets = trial.offsets + first_task;
        for_teams(n_tasks * HALVES * PAIRS, n_rows / n_tasks, [&](Team team) {
            int task = team.item / (HALVES * PAIRS);
            int entry = team.item % (HALVES * PAIRS);
            LongSum sum = {};
            if (team.active) {
                long long start = offsets[task] - begin;
                long long stop = offsets[task + 1] - begin;
                if (SPLIT) (entry < PAIRS ? stop : start) = start + (stop - start) / 2;
                int i = 0;
                int j = entry % PAIRS;
                while (j > i) j -= ++i;
                int last = clamp(stop, 0, n_rows);
                for (int row = clamp(start, 0, n_rows) + team.member; row < last; row += team.size)
                    sum.add_product(A()[row * A_PITCH + i], A()[row * A_PITCH + j]);
            }
            sum = team_sum(sum, team.size);
            if (!team.leads()) return;
            if (!afresh) sum.add(grams()[task].at[entry]);
            grams()[task].at[entry] = sum;
        });
    }

    // A row of A as `weight` takes it: with the row's own weight, and as zeros if the sums leave it out.
    __device__ void weighted_row(int row, long long task, double* a) const {
        bool used = !SPLIT || begin + row >= (trial.offsets[task] + trial.offsets[task + 1]) / 2;
        double scale = trial.by_row ? trial.by_row[begin + row] : 1.0;
#pragma unroll
        for (int c = 0; c <= R; c++) a[c] = used ? A()[row * A_PITCH + c] * (c < R ? scale : 1.0) : 0.0;
    }

    // Adds X' weights to `sums`, or starts them afresh.
    template <int N, class Sum> __device__ void pull_back(Sum* sums, bool afresh) const {
        __syncthreads();
        multiply(X(), trial.width, 1, n_rows, pitch(), weights<N>(), [&](int column, const Row<N>& pulled) {
            add_to_column(sums + column, trial.width, pulled, afresh);
        });
    }
};
