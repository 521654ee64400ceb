/* Hands out the pool's bytes. Its records live here, out of the clients' reach. A value gets one run where a hole is
 * large enough and otherwise a chain of runs, so holes left by values of other sizes are not lost. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { HEAP_GRANULE = 64, HEAP_CLASSES = 512, HEAP_NONE = 0 };

typedef struct {
    uint64_t offset, bytes;
    uint32_t before, after; /* its neighbours in the pool */
    uint32_t next;          /* in its chain, its class of holes, or the spare records */
    uint32_t previous;      /* in its class of holes */
} HeapRun;

/* All zeroes is an empty heap. */
typedef struct {
    HeapRun *runs; /* runs[HEAP_NONE] is scratch, so that links to nothing can be written through */
    uint32_t run_count, run_capacity, spare, last;
    uint64_t capacity_bytes, free_bytes;
    uint32_t holes[HEAP_CLASSES];
    uint64_t class_bytes[HEAP_CLASSES];
    uint64_t filled_classes[HEAP_CLASSES / 64];
} Heap;

static inline uint64_t heap_footprint(uint64_t bytes) {
    return bytes ? (bytes + HEAP_GRANULE - 1) / HEAP_GRANULE * HEAP_GRANULE : HEAP_GRANULE;
}

/* Does nothing if the heap is already that large. */
bool heap_grow(Heap *heap, uint64_t capacity_bytes);
/* The first run of a chain, or HEAP_NONE. Where no one hole will do, holes of about `least_run_bytes` and up are used.
 */
uint32_t heap_allocate(Heap *heap, uint64_t bytes, uint64_t least_run_bytes);
void heap_free(Heap *heap, uint32_t first);
void heap_destroy(Heap *heap);
