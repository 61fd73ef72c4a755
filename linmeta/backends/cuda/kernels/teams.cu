// Sums that a team shares out. A team is a power of two of adjacent threads in one warp.
// All threads of a warp must make the same calls, since a team talks by shuffles.

constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr int LEAST_TERMS = 4;  // for each member: fewer would not pay for the shuffles
constexpr int ACCUMULATOR_BYTES = 144;  // of a thread's 512 bytes of registers: more would spill
constexpr int MOST_AT_ONCE = 4;         // items of a product in one team: more would leave too few teams

__device__ constexpr long long clamp(long long value, long long least, long long most) {
    return value < least ? least : value > most ? most : value;
}

// N numbers in X's precision, aligned so that they load as vectors.
template <int N> struct alignas(16) Row {
    real at[N];
};

// A sum in twice the precision of a double: `low` collects the rounding errors of `high`.
struct LongSum {
    double high, low;

    __device__ void add(LongSum other) {
        double sum = high + other.high;
        double added = sum - high;
        low += (high - (sum - added)) + (other.high - added) + other.low;
        high = sum;
    }

    __device__ void add_product(double a, double b) {
        double product = __dmul_rn(a, b);  // unlike a * b, this is never fused with the next addition
        add({product, fma(a, b, -product)});
    }

    __device__ double value() const { return high + low; }
};

__device__ double team_sum(double value, int size) {
    for (int step = 1; step < size; step *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

template <int N> __device__ Row<N> team_sum(Row<N> row, int size) {
    for (int step = 1; step < size; step *= 2) {
#pragma unroll
        for (int c = 0; c < N; c++) row.at[c] += __shfl_xor_sync(WHOLE_WARP, row.at[c], step);
    }
    return row;
}

__device__ LongSum team_sum(LongSum sum, int size) {
    for (int step = 1; step < size; step *= 2)
        sum.add({__shfl_xor_sync(WHOLE_WARP, sum.high, step), __shfl_xor_sync(WHOLE_WARP, sum.low, step)});
    return sum;
}

struct Team {
    int item, member, size;
    bool active;  // an idle team adds nothing, but takes part in its warp's shuffles

    __device__ bool leads() const { return active && member == 0; }
};

// Calls work(team) for `count` items, each a sum of about `terms` terms, with teams large enough to fill the block.
// The items of a warp lie `size` apart, so that it reads a tile of odd pitch, either way, with no bank conflict.
template <class Work> __device__ void for_teams(int count, int terms, Work work) {
    int shift = 0;
    while (1 << shift < WARP && count << shift <= THREADS / 2 && 2 * LEAST_TERMS << shift <= terms) shift++;
    int size = 1 << shift;
    int member = threadIdx.x & (size - 1);
    for (int warp = threadIdx.x / WARP; (warp >> shift) * WARP < count; warp += THREADS / WARP) {
        int first = (warp >> shift) * WARP + (warp & (size - 1));
        int item = first + threadIdx.x % WARP - member;
        if (first < count) work(Team{item, member, size, item < count});
    }
}

// Calls keep(i, the sum over j < terms of matrix[i * item_step + j * term_step] * rows[j]), for each i < count.
// A team takes several i at once, so that each load of rows[j] serves them all.
template <int N, class Keep>
__device__ void multiply(
    const real* matrix, int count, int item_step, int terms, int term_step, const Row<N>* rows, Keep keep
) {
    constexpr int AT_ONCE = clamp(ACCUMULATOR_BYTES / sizeof(Row<N>), 1, MOST_AT_ONCE);
    int n_teams = (count + AT_ONCE - 1) / AT_ONCE;
    for_teams(n_teams, terms, [&](Team team) {
        Row<N> sums[AT_ONCE] = {};
#pragma unroll(sizeof(Row<N>) <= 16 ? 2 : 1)
        for (int j = team.active ? team.member : terms; j < terms; j += team.size) {
            Row<N> row = rows[j];
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                real entry = matrix[min(team.item + n * n_teams, count - 1) * item_step + j * term_step];
#pragma unroll
                for (int c = 0; c < N; c++) sums[n].at[c] += entry * row.at[c];
            }
        }
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            sums[n] = team_sum(sums[n], team.size);
            if (team.leads() && team.item + n * n_teams < count) keep(team.item + n * n_teams, sums[n]);
        }
    });
}
