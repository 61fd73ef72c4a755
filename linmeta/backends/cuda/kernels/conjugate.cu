// What conjugate gradients do between two passes, so that the host need not wait for either.
//
// The unknown is a basis in working coordinates, stored as (R, size). A map T gives the user's coordinates, in which
// the passes work. A step is `write_direction`, a pass, `read_image` and `take_step`. Once `take_step` has ended the
// solve, all of these return at once, so the host may queue more steps than are needed.

struct Solver {
    const double* forward;  // T as (width, size) if it is a matrix, else its diagonal
    real* basis;            // the pass's argument, (width, PITCH)
    const double* sums;     // the pass's result, (R, width): minus the product
    long long* n_blocks;    // these two fields of the pass's `Trial` are zeroed to switch it off
    long long* n_pieces;
    const double* curvature;  // (R, R)
    const double* inverse;    // (R, R): the preconditioner
    double* direction;
    double* image;  // the Hessian times the direction
    double* step;
    double* residual;
    double* progress;  // the three numbers below
    long long width, size, is_matrix;
    double tol, flat;
};

enum Progress { PASSES, ENDED, RESIDUAL_PRODUCT };  // the last is <residual, preconditioned residual>

extern __shared__ double shared_memory[];

// Replaces each thread's a and b by their sums over the block. Each call in a kernel has its own `turn`.
__device__ void block_sums(double& a, double& b, int turn) {
    double* of_warps = shared_memory + turn * 2 * (THREADS / WARP);
    for (int step = 1; step < WARP; step *= 2) {
        a += __shfl_xor_sync(0xffffffff, a, step);
        b += __shfl_xor_sync(0xffffffff, b, step);
    }
    if (threadIdx.x % WARP == 0) {
        of_warps[2 * (threadIdx.x / WARP)] = a;
        of_warps[2 * (threadIdx.x / WARP) + 1] = b;
    }
    __syncthreads();
    a = b = 0.0;
    for (int warp = 0; warp < THREADS / WARP; warp++) {
        a += of_warps[2 * warp];
        b += of_warps[2 * warp + 1];
    }
}

// Entry (c, j) of an (R, R) matrix times an (R, size) one.
__device__ double product_at(const double* small, const double* wide, long long size, int c, long long j) {
    double sum = 0.0;
    for (int k = 0; k < R; k++) sum += small[c * R + k] * wide[k * size + j];
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) write_direction(const Solver* __restrict__ solver) {
    const Solver& s = *solver;
    long long n = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (s.progress[ENDED] || n >= R * s.width) return;
    long long i = n / R;
    const double* direction = s.direction + n % R * s.size;
    double sum = s.is_matrix ? 0.0 : s.forward[i] * direction[i];
    for (long long j = 0; s.is_matrix && j < s.size; j++) sum += s.forward[i * s.size + j] * direction[j];
    s.basis[i * PITCH + n % R] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) read_image(const Solver* __restrict__ solver) {
    const Solver& s = *solver;
    long long n = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (s.progress[ENDED] || n >= R * s.size) return;
    long long j = n % s.size;
    const double* sums = s.sums + n / s.size * s.width;
    double sum = s.is_matrix ? 0.0 : s.forward[j] * sums[j];
    for (long long i = 0; s.is_matrix && i < s.width; i++) sum += s.forward[i * s.size + j] * sums[i];
    s.image[n] = -sum;
}

// As `conjugate_step` does on the CPU, in one block. A thread keeps to its own columns, so only the sums need a barrier.
extern "C" __global__ void __launch_bounds__(THREADS) take_step(const Solver* __restrict__ solver) {
    const Solver& s = *solver;
    if (s.progress[ENDED]) return;
    double last_product = s.progress[RESIDUAL_PRODUCT];

    double curvature = 0.0, expected = 0.0;
    for (long long j = threadIdx.x; j < s.size; j += THREADS) {
        for (int c = 0; c < R; c++) {
            double along = s.direction[c * s.size + j];
            curvature += along * s.image[c * s.size + j];
            expected += along * product_at(s.curvature, s.direction, s.size, c, j);
        }
    }
    block_sums(curvature, expected, 0);
    bool ends = !(curvature > s.flat * fabs(expected));

    double product = 0.0, squares = 0.0;
    for (long long j = threadIdx.x; !ends && j < s.size; j += THREADS) {
        for (int c = 0; c < R; c++) {
            s.step[c * s.size + j] += last_product / curvature * s.direction[c * s.size + j];
            s.residual[c * s.size + j] -= last_product / curvature * s.image[c * s.size + j];
        }
        for (int c = 0; c < R; c++) {
            double scaled = product_at(s.inverse, s.residual, s.size, c, j);
            s.image[c * s.size + j] = scaled;  // the image has served, and this is needed after the barrier
            product += s.residual[c * s.size + j] * scaled;
            squares += scaled * scaled;
        }
    }
    block_sums(product, squares, 1);
    ends = ends || squares <= s.tol * s.tol;

    for (long long j = threadIdx.x; !ends && j < s.size; j += THREADS) {
        for (long long n = j; n < R * s.size; n += s.size)
            s.direction[n] = s.image[n] + product / last_product * s.direction[n];
    }
    if (threadIdx.x == 0) {
        s.progress[PASSES] += 1;
        s.progress[ENDED] = ends;
        s.progress[RESIDUAL_PRODUCT] = product;
        if (ends) *s.n_blocks = *s.n_pieces = 0;
    }
}
