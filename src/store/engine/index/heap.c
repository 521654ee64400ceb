#include "store/engine/index/heap.h"

#include <assert.h>
#include <stdlib.h>

#define IN_USE UINT32_MAX /* as a run's `previous` */
enum { STEP_BITS = 3, PROBES = 8 };

/* Eight classes for each power of two. */
static int class_of(uint64_t bytes) {
    int power = 63 - __builtin_clzll(bytes);
    return power << STEP_BITS | (int)(bytes >> (power - STEP_BITS) & ((1 << STEP_BITS) - 1));
}

static bool is_hole(const Heap *heap, uint32_t run) { return run != HEAP_NONE && heap->runs[run].previous != IN_USE; }

static void add_hole(Heap *heap, uint32_t hole) {
    HeapRun *run = &heap->runs[hole];
    int class = class_of(run->bytes);
    run->previous = HEAP_NONE;
    run->next = heap->holes[class];
    heap->runs[run->next].previous = hole;
    heap->holes[class] = hole;
    heap->class_bytes[class] += run->bytes;
    heap->free_bytes += run->bytes;
    heap->filled_classes[class / 64] |= UINT64_C(1) << class % 64;
}

static void remove_hole(Heap *heap, uint32_t hole) {
    HeapRun *run = &heap->runs[hole];
    int class = class_of(run->bytes);
    if (run->previous == HEAP_NONE) heap->holes[class] = run->next;
    heap->runs[run->previous].next = run->next;
    heap->runs[run->next].previous = run->previous;
    heap->class_bytes[class] -= run->bytes;
    heap->free_bytes -= run->bytes;
    if (heap->holes[class] == HEAP_NONE) heap->filled_classes[class / 64] &= ~(UINT64_C(1) << class % 64);
    run->previous = IN_USE;
    run->next = HEAP_NONE;
}

/* An allocation splits at most one hole, so one record in hand means that it cannot fail halfway. */
static bool ensure_spare(Heap *heap) {
    if (heap->spare != HEAP_NONE) return true;
    if (heap->run_count == heap->run_capacity) {
        uint32_t capacity = heap->run_capacity ? 2 * heap->run_capacity : 1024;
        HeapRun *runs = capacity ? realloc(heap->runs, capacity * sizeof *runs) : NULL;
        if (!runs) return false;
        heap->runs = runs;
        heap->run_capacity = capacity;
        if (!heap->run_count) heap->runs[heap->run_count++] = (HeapRun){0};
    }
    heap->spare = heap->run_count++;
    heap->runs[heap->spare].next = HEAP_NONE;
    return true;
}

static uint32_t insert_after(Heap *heap, uint32_t before, uint64_t offset, uint64_t bytes) {
    uint32_t added = heap->spare, after = before == heap->last ? HEAP_NONE : heap->runs[before].after;
    heap->spare = heap->runs[added].next;
    heap->runs[added] =
        (HeapRun){.offset = offset, .bytes = bytes, .before = before, .after = after, .previous = IN_USE};
    heap->runs[before].after = heap->runs[after].before = added;
    if (before == heap->last) heap->last = added;
    return added;
}

static void absorb_next(Heap *heap, uint32_t run) {
    uint32_t absorbed = heap->runs[run].after, after = heap->runs[absorbed].after;
    heap->runs[run].bytes += heap->runs[absorbed].bytes;
    heap->runs[run].after = after;
    heap->runs[after].before = run;
    if (absorbed == heap->last) heap->last = run;
    heap->runs[absorbed].next = heap->spare;
    heap->spare = absorbed;
}

void heap_free(Heap *heap, uint32_t first) {
    for (uint32_t run = first, next; run != HEAP_NONE; run = next) {
        assert(!is_hole(heap, run));
        next = heap->runs[run].next;
        if (is_hole(heap, heap->runs[run].after)) {
            remove_hole(heap, heap->runs[run].after);
            absorb_next(heap, run);
        }
        if (is_hole(heap, heap->runs[run].before)) {
            run = heap->runs[run].before;
            remove_hole(heap, run);
            absorb_next(heap, run);
        }
        add_hole(heap, run);
    }
}

bool heap_grow(Heap *heap, uint64_t capacity_bytes) {
    capacity_bytes -= capacity_bytes % HEAP_GRANULE;
    if (capacity_bytes <= heap->capacity_bytes) return true;
    if (!ensure_spare(heap)) return false;
    heap_free(heap, insert_after(heap, heap->last, heap->capacity_bytes, capacity_bytes - heap->capacity_bytes));
    heap->capacity_bytes = capacity_bytes;
    return true;
}

/* From the hole's low end, so that memory already committed is used before fresh memory. */
static uint32_t carve(Heap *heap, uint32_t hole, uint64_t bytes) {
    remove_hole(heap, hole);
    HeapRun *run = &heap->runs[hole];
    if (run->bytes > bytes) {
        add_hole(heap, insert_after(heap, hole, run->offset + bytes, run->bytes - bytes));
        run->bytes = bytes;
    }
    return hole;
}

static uint32_t find_hole(const Heap *heap, uint64_t bytes) {
    /* Its own class may hold smaller holes too, but values mostly repeat one size, so the first tends to fit. */
    int class = class_of(bytes);
    uint32_t hole = heap->holes[class];
    for (int probe = 0; hole != HEAP_NONE && probe < PROBES; probe++, hole = heap->runs[hole].next)
        if (heap->runs[hole].bytes >= bytes) return hole;
    for (class += 1; class < HEAP_CLASSES; class += 64 - class % 64) {
        uint64_t filled = heap->filled_classes[class / 64] >> class % 64;
        if (filled) return heap->holes[class + __builtin_ctzll(filled)];
    }
    return HEAP_NONE;
}

uint32_t heap_allocate(Heap *heap, uint64_t bytes, uint64_t least_run_bytes) {
    bytes = heap_footprint(bytes);
    if (bytes > heap->free_bytes || !ensure_spare(heap)) return HEAP_NONE;
    uint32_t hole = find_hole(heap, bytes);
    if (hole != HEAP_NONE) return carve(heap, hole, bytes);

    int class = class_of(bytes);
    uint64_t usable_bytes = 0;
    for (int small = class_of(heap_footprint(least_run_bytes)); small <= class; small++)
        usable_bytes += heap->class_bytes[small];
    if (usable_bytes < bytes) return HEAP_NONE;
    uint32_t first = HEAP_NONE;
    while (bytes) {
        while (heap->holes[class] == HEAP_NONE) class --;
        hole = find_hole(heap, bytes); /* the remainder need not break up a large hole */
        uint32_t run = carve(heap, hole != HEAP_NONE ? hole : heap->holes[class], bytes);
        bytes -= heap->runs[run].bytes;
        heap->runs[run].next = first;
        first = run;
    }
    return first;
}

void heap_destroy(Heap *heap) {
    free(heap->runs);
    *heap = (Heap){0};
}
