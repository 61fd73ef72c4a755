// The three kernels of a pass. blockIdx.y is the trial.
//
// Short tasks go through a tile several at a time, and stay there until they are solved and pulled back. A task
// longer than a tile cannot stay, so its X'A is summed beside its A'A: `weight` is linear, and can be applied to
// the rows of X'A afterwards. A task too long for one block is first cut into pieces, which have a block each.

__device__ real* crosses_of(const Trial& trial, long long number) {
    return trial.crosses + number * (R + 1) * trial.width;
}

__device__ Row<K> weights_of(const Fit& fit, const double* a) {
    Row<K> weights = {};
#pragma unroll
    for (int c = 0; c < K; c++) weights.at[c] = weight(fit, a, c);
    return weights;
}

// Sums rows [begin, end) of one task into the tile's first Gram and into `crosses`.
__device__ void sum_stretch(Tile& tile, long long task, long long begin, long long end, real* crosses) {
    for (tile.begin = begin; tile.begin < end; tile.begin += tile.trial.tile_rows) {
        tile.n_rows = min(end - tile.begin, (long long)tile.trial.tile_rows);
        tile.read();
        tile.add_grams(task, 1, tile.begin == begin);
        for (int row = threadIdx.x; row < tile.n_rows; row += THREADS) {
            double a[R + 1];
            tile.weighted_row(row, task, a);
#pragma unroll
            for (int c = 0; c <= R; c++) tile.weights<R + 1>()[row].at[c] = a[c];
        }
        tile.pull_back<R + 1>(crosses, tile.begin == begin);
        __syncthreads();
    }
}

// The same sums for a whole task, from those of its pieces [first, last).
__device__ void join_pieces(const Tile& tile, int first, int last, real* crosses) {
    for (int n = threadIdx.x; n < HALVES * PAIRS; n += THREADS) {
        LongSum sum = {};
        for (int piece = first; piece < last; piece++) sum.add(tile.trial.piece_grams[piece].at[n]);
        tile.grams()->at[n] = sum;
    }
    for (int n = threadIdx.x; n < (R + 1) * tile.trial.width; n += THREADS) {
        double sum = 0.0;
        for (int piece = first; piece < last; piece++) sum += crosses_of(tile.trial, piece)[n];
        crosses[n] = sum;
    }
}

// Solves the tasks whose Gram matrices the tile holds, a team each, and adds up their terms.
__device__ void solve_tasks(const Tile& tile, long long first, int n_tasks, double* terms) {
    __syncthreads();
    if (threadIdx.x / WARP * (WARP / TEAM) < n_tasks) {
        int team = threadIdx.x / TEAM;
        int own = min(team, n_tasks - 1);
        long long size = tile.trial.offsets[first + own + 1] - tile.trial.offsets[first + own];
        Task task{first + own, size, tile.grams()[own], int(threadIdx.x % TEAM), team < n_tasks};
        solve(tile.trial, task, tile.fits()[own]);
    }
    __syncthreads();
    for_teams(TERMS, n_tasks, [&](Team team) {
        double sum = 0.0;
        for (int i = team.member; team.active && i < n_tasks; i += team.size) sum += term(tile.fits()[i], team.item);
        sum = team_sum(sum, team.size);
        if (team.leads()) terms[team.item] += sum;
    });
}

__device__ void add_short_tasks(const Tile& tile, long long first, int n_tasks, double* sums) {
    for (int row = threadIdx.x; row < tile.n_rows; row += THREADS) {
        int own = last_up_to(tile.trial.offsets + first, n_tasks, tile.begin + row);
        double a[R + 1];
        tile.weighted_row(row, first + own, a);
        tile.weights<K>()[row] = weights_of(tile.fits()[own], a);
    }
    tile.pull_back<K>(sums, false);
}

__device__ void add_long_task(const Tile& tile, const real* crosses, double* sums) {
    int width = tile.trial.width;
    for (int column = threadIdx.x; column < width; column += THREADS) {
        double a[R + 1];
#pragma unroll
        for (int c = 0; c <= R; c++) a[c] = crosses[c * width + column];
        add_to_column(sums + column, width, weights_of(tile.fits()[0], a), false);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) sum_pieces(const Trial* trials) {
    const Trial& trial = trials[blockIdx.y];
    if (blockIdx.x >= trial.n_pieces) return;
    long long task = last_up_to(trial.task_pieces, trial.n_tasks, blockIdx.x);
    long long piece = blockIdx.x - trial.task_pieces[task];
    long long n_pieces = trial.task_pieces[task + 1] - trial.task_pieces[task];
    long long start = trial.offsets[task];
    long long size = trial.offsets[task + 1] - start;

    Tile tile{trial};
    real* crosses = crosses_of(trial, blockIdx.x);
    long long begin = start + size * piece / n_pieces;
    long long end = start + size * (piece + 1) / n_pieces;
    sum_stretch(tile, task, begin, end, crosses);
    for (int n = threadIdx.x; n < HALVES * PAIRS; n += THREADS)
        trial.piece_grams[blockIdx.x].at[n] = tile.grams()->at[n];
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) sum_tasks(const Trial* trials) {
    const Trial& trial = trials[blockIdx.y];
    if (blockIdx.x >= trial.n_blocks) return;
    int n_sums = K * trial.width + TERMS;
    double* sums = trial.block_sums + (long long)blockIdx.x * n_sums;
    for (int n = threadIdx.x; n < n_sums; n += THREADS) sums[n] = 0.0;

    Tile tile{trial};
    long long first = trial.block_tasks[blockIdx.x];
    long long stop = trial.block_tasks[blockIdx.x + 1];
    while (first < stop) {
        // Each thread asks whether the tasks up to its own fit in a tile. The barrier also frees the last tile.
        const long long* offsets = trial.offsets + first;
        bool fits = threadIdx.x < min(stop - first, (long long)trial.tile_tasks);
        fits = fits && offsets[threadIdx.x + 1] - offsets[0] <= trial.tile_rows;
        int n_short = __syncthreads_count(fits);

        real* crosses = crosses_of(trial, trial.n_pieces + blockIdx.x);
        if (n_short) {
            tile.begin = offsets[0];
            tile.n_rows = offsets[n_short] - offsets[0];
            tile.read();
            tile.add_grams(first, n_short, true);
        } else if (trial.n_pieces && trial.task_pieces[first] < trial.task_pieces[first + 1]) {
            join_pieces(tile, trial.task_pieces[first], trial.task_pieces[first + 1], crosses);
        } else {
            sum_stretch(tile, first, offsets[0], offsets[1], crosses);
        }

        int n_tasks = max(n_short, 1);
        solve_tasks(tile, first, n_tasks, sums + K * trial.width);
        if (n_short) {
            add_short_tasks(tile, first, n_short, sums);
        } else {
            add_long_task(tile, crosses, sums);
        }
        first += n_tasks;
    }
}

// Adds up the sums of the blocks. Each block of this kernel takes WARP of them.
extern "C" __global__ void __launch_bounds__(THREADS) sum_blocks(const Trial* trials) {
    const Trial& trial = trials[blockIdx.y];
    int n_sums = K * trial.width + TERMS;
    int first = blockIdx.x * WARP;
    if (first >= n_sums) return;
    for_teams(min(WARP, n_sums - first), trial.n_blocks, [&](Team team) {
        double sum = 0.0;
#pragma unroll 8
        for (long long block = team.active ? team.member : trial.n_blocks; block < trial.n_blocks; block += team.size)
            sum += trial.block_sums[block * n_sums + first + team.item];
        sum = team_sum(sum, team.size);
        if (team.leads()) trial.sums[first + team.item] = sum;
    });
}
