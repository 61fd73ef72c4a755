// Just enough of CUDA to run the kernels' own source on one CPU thread.
//
// Every thread of a block is a coroutine. A warp runs alone until it reaches a barrier, so that warps drift as far
// apart as a GPU could let them, and a missing barrier shows in the rising order of threads or in the falling one.
#pragma once

#define __device__
#define __global__
#define __shared__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)

struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx;

// Each thread of the warp offers a value, and gets the 32 offers back once all have made theirs.
const double* exchange_in_warp(double value);
int __syncthreads_count(bool vote);
extern long long streamed_loads;

inline void __syncthreads() { __syncthreads_count(false); }

template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    return exchange_in_warp(value)[threadIdx.x % 32 ^ mask];
}

template <class T> T __shfl_sync(unsigned, T value, int member, int size) {
    return exchange_in_warp(value)[threadIdx.x % 32 / size * size + member % size];
}

inline bool __any_sync(unsigned, bool vote) {
    const double* votes = exchange_in_warp(vote);
    for (int lane = 0; lane < 32; lane++) {
        if (votes[lane]) return true;
    }
    return false;
}

template <class T> T __ldcs(const T* address) {
    streamed_loads++;
    return *address;
}

// Like CUDA's, these take two values of one type. Built-ins spare every compilation the reading of <cmath>.
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return b > a ? b : a; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double rsqrt(double x) { return 1.0 / __builtin_sqrt(x); }
#define fabs __builtin_fabs
#define fma __builtin_fma
#define fmax __builtin_fmax
#define fmin __builtin_fmin
#define log __builtin_log
#define sqrt __builtin_sqrt
