/* Runs a grid, one block after another and one fibre at a time. */
#undef _FORTIFY_SOURCE /* which refuses jumps between stacks */
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/clock.h"
#include "emulator.h"

enum {
    MAX_THREADS = 1024,
    WARP = 32,
    STACK_BYTES = 1 << 18,
    SHARED_BYTES = 1 << 18,
    ALIGNMENT = 1024,
    GUARD = 1 << 22
};

typedef enum { READY, AT_EXCHANGE, AT_BARRIER, DONE } State;

typedef struct {
    jmp_buf paused;
    bool started;
    State state;
    const void *waits_at;
    unsigned exchanges;
} Fibre;

Triple threadIdx, blockIdx, gridDim;
unsigned char (*emulated_shared)[];

static Fibre fibres[MAX_THREADS];
static Exchanged tables[MAX_THREADS / WARP][2][WARP];
static jmp_buf scheduler;
static Entry *current_entry;
static void *const *current_parameters;
static const char *fault;
static int votes, vote_result;
static uint32_t shuffle_state = 1;

static void pause_as(State state, const void *place) {
    Fibre *fibre = &fibres[threadIdx.x];
    fibre->state = state;
    fibre->waits_at = place;
    if (!_setjmp(fibre->paused)) _longjmp(scheduler, 1);
}

int emulated_barrier(int vote) {
    votes |= vote;
    pause_as(AT_BARRIER, __builtin_return_address(0));
    return vote_result;
}

const Exchanged *emulated_exchange(const void *mine, unsigned long bytes) {
    Exchanged *table = tables[threadIdx.x / WARP][fibres[threadIdx.x].exchanges++ % 2];
    memcpy(table[threadIdx.x % WARP], mine, bytes);
    pause_as(AT_EXCHANGE, NULL);
    return table;
}

unsigned long long emulated_nanoseconds(void) { return monotonic_ns(); }

void emulated_fault(const char *what) {
    fault = what;
    _longjmp(scheduler, 1);
}

static void fibre_main(void) {
    for (;;) {
        current_entry(current_parameters);
        pause_as(DONE, NULL);
    }
}

static void resume(unsigned thread) {
    static char *stacks;
    if (!stacks)
        stacks = mmap(NULL, (size_t)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibres[threadIdx.x].started) _longjmp(fibres[threadIdx.x].paused, 1);
    fibres[threadIdx.x].started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)threadIdx.x * STACK_BYTES, .ss_size = STACK_BYTES};
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
}

static unsigned next_shuffle(void) { return (shuffle_state = shuffle_state * 1664525 + 1013904223) >> 16; }

/* Until all its lanes wait for the block, or are done. */
static void run_warp(unsigned first) {
    for (State state = AT_EXCHANGE; state == AT_EXCHANGE && !fault;) {
        unsigned turn = next_shuffle() % WARP;
        for (unsigned lane = 0; lane < WARP && !fault; lane++) resume(first + (lane ^ turn));
        state = fibres[first].state;
        for (unsigned lane = 0; lane < WARP && !fault; lane++)
            if (fibres[first + lane].state != state) fault = "the lanes of a warp wait for different things";
    }
}

static void run_block(unsigned threads) {
    unsigned warps = threads / WARP;
    do {
        unsigned turn = next_shuffle() % warps;
        for (unsigned warp = 0; warp < warps; warp++) run_warp((warp ^ turn) * WARP);
        for (unsigned thread = 0; thread < threads && !fault; thread++)
            if (fibres[thread].state != fibres[0].state || fibres[thread].waits_at != fibres[0].waits_at)
                fault = "not all threads reached the same barrier";
        vote_result = votes;
        votes = 0;
    } while (!fault && fibres[0].state != DONE);
}

const char *run_grid(Entry *entry, void *const *parameters, Triple grid, unsigned threads, unsigned shared_bytes) {
    static unsigned char *shared_end;
    if (!shared_end) {
        shared_end =
            (unsigned char *)mmap(NULL, SHARED_BYTES + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
            GUARD + SHARED_BYTES;
        mprotect(shared_end - SHARED_BYTES, SHARED_BYTES, PROT_READ | PROT_WRITE);
    }
    size_t mapped = ((size_t)shared_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    unsigned char *shared = shared_end - mapped;
    emulated_shared = (unsigned char(*)[])shared;
    current_entry = entry;
    current_parameters = parameters;
    gridDim = grid;
    fault = NULL;
    for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x && !fault; blockIdx.x++) {
                memset(shared, 0xff, mapped); /* a NaN in every float type */
                run_block(threads);
                for (size_t byte = shared_bytes; byte < mapped; byte++)
                    if (shared[byte] != 0xff) fault = "a write past the end of shared memory";
            }
    if (fault) memset(fibres, 0, sizeof fibres);
    return fault;
}
