// The scheduler behind emulator.h.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "emulator.h"

Index threadIdx, blockIdx;
long long streamed_loads;

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16;
constexpr int GUARD_BYTES = 4096, MOST_SHARED = 256 * 1024;
constexpr unsigned char POISON = 0xff;  // as a float or a double, NaN

alignas(16) unsigned char shared_memory[MOST_SHARED + GUARD_BYTES];

enum Stop { EXCHANGE, BARRIER, END };
enum Outcome { FINE, WARP_DIVERGED, BARRIER_DIVERGED, SHARED_OVERRUN };  // as in emulator.py

struct Thread {
    bool exists;
    jmp_buf resume;
    Stop stop;
    int exchanges;
    char stack[STACK_BYTES];
};

static Thread threads[MOST_THREADS];
static jmp_buf scheduler;
static void (*kernel)(void*);
static void* argument;
static double offers[2][WARP];  // in turn, since a thread may make its next offer before another has read the last
static int votes, last_votes;

static void pause_at(Stop stop) {
    Thread& own = threads[threadIdx.x];
    own.stop = stop;
    if (!_setjmp(own.resume)) _longjmp(scheduler, 1);
}

const double* exchange_in_warp(double value) {
    double* round = offers[threads[threadIdx.x].exchanges++ % 2];
    round[threadIdx.x % WARP] = value;
    pause_at(EXCHANGE);
    return round;
}

int __syncthreads_count(bool vote) {
    votes += vote;
    pause_at(BARRIER);
    return last_votes;
}

// A coroutine serves block after block, since making one takes a system call.
static void serve() {
    while (true) {
        kernel(argument);
        pause_at(END);
    }
}

static Stop run_thread(int number) {
    Thread& thread = threads[number];
    threadIdx.x = number;
    if (_setjmp(scheduler)) return threads[threadIdx.x].stop;
    if (thread.exists) _longjmp(thread.resume, 1);
    thread.exists = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = thread.stack;
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, serve, 0);
    setcontext(&start);
    __builtin_unreachable();
}

static Outcome run_block(int n_threads, bool falling) {
    while (true) {
        int ended = 0;
        for (int first = 0; first < n_threads; first += WARP) {
            int stops[3];
            do {
                stops[EXCHANGE] = stops[BARRIER] = stops[END] = 0;
                for (int n = first; n < first + WARP; n++) stops[run_thread(falling ? n_threads - 1 - n : n)]++;
            } while (stops[EXCHANGE] == WARP);
            if (stops[EXCHANGE]) return WARP_DIVERGED;
            ended += stops[END];
        }
        if (ended) return ended == n_threads ? FINE : BARRIER_DIVERGED;
        last_votes = votes;
        votes = 0;
    }
}

extern "C" Outcome launch(void (*entry)(void*), void* trials, int nx, int ny, int n_threads, int shared, bool falling) {
    kernel = entry;
    argument = trials;
    for (int n = 0; n < nx * ny; n++) {
        unsigned block = falling ? nx * ny - 1 - n : n;
        blockIdx = {block % nx, block / nx};
        memset(shared_memory, POISON, shared + GUARD_BYTES);
        Outcome outcome = run_block(n_threads, falling);
        for (int at = shared; at < shared + GUARD_BYTES; at++) {
            if (shared_memory[at] != POISON) outcome = SHARED_OVERRUN;
        }
        if (outcome == FINE) continue;
        for (Thread& thread : threads) thread.exists = false, thread.exchanges = 0;
        votes = 0;
        return outcome;
    }
    return FINE;
}
