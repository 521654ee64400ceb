#include "store/fixture.h"

enum { GRANULES = 1 << 14, VALUES = 400 };

/* Marks a chain's granules, which must all have had the other mark. Gives its length in bytes. */
static uint64_t mark(const Heap *heap, uint32_t first, bool taken[GRANULES], bool taking) {
    uint64_t bytes = 0;
    for (uint32_t run = first; run != HEAP_NONE; run = heap->runs[run].next) {
        const HeapRun *found = &heap->runs[run];
        CHECK(found->offset + found->bytes <= heap->capacity_bytes);
        for (uint64_t granule = found->offset / HEAP_GRANULE; granule < (found->offset + found->bytes) / HEAP_GRANULE;
             granule++) {
            CHECK(taken[granule] != taking);
            taken[granule] = taking;
        }
        bytes += found->bytes;
    }
    return bytes;
}

static void runs_never_overlap_and_no_free_byte_is_lost(uint64_t random) {
    static bool taken[GRANULES];
    uint32_t values[VALUES] = {0};
    uint64_t used = 0, scattered = 0;
    Heap heap = {0};
    for (int step = 0; step < 100000; step++) {
        if (step % 1000 == 0 && step < 16000)
            CHECK(heap_grow(&heap, heap.capacity_bytes + GRANULES / 16 * HEAP_GRANULE));
        uint32_t *value = &values[next_random(&random) % VALUES];
        used -= mark(&heap, *value, taken, false);
        heap_free(&heap, *value);
        uint64_t bytes = next_random(&random) % (1U << next_random(&random) % 18);
        *value = heap_allocate(&heap, bytes, 0);
        CHECK((*value != HEAP_NONE) == (used + heap_footprint(bytes) <= heap.capacity_bytes));
        if (*value == HEAP_NONE) continue;
        CHECK(mark(&heap, *value, taken, true) == heap_footprint(bytes));
        used += heap_footprint(bytes);
        scattered += heap.runs[*value].next != HEAP_NONE;
        CHECK(heap.free_bytes == heap.capacity_bytes - used);
    }
    CHECK(scattered > 100);
    for (int index = 0; index < VALUES; index++) heap_free(&heap, values[index]);
    uint32_t whole = heap_allocate(&heap, heap.capacity_bytes, heap.capacity_bytes);
    CHECK(whole != HEAP_NONE && heap.runs[whole].next == HEAP_NONE);
    heap_destroy(&heap);
}

static void mixed_sizes_keep_the_pool_full(uint64_t random) {
    Cache cache;
    ll_error error;
    const uint64_t capacity = UINT64_C(1) << 30, sizes[] = {10, 700, 4096, 16 << 10, 128 << 10, 1 << 20, 8994816};
    CHECK_OK(cache_open(&cache, &(CacheOptions){capacity, capacity}, &error), &error);
    for (uint64_t number = 0; number < 60000; number++) {
        uint64_t bytes = sizes[next_random(&random) % 7], old = number - next_random(&random) % 1000;
        Entry *entry = table_find(&cache.stored, table_key(cache.seed, (char *)&old, sizeof old));
        if (entry) cache_touch(&cache, entry, true);
        uint64_t evictions = cache.evictions;
        CHECK(cache_reserve(&cache, table_key(cache.seed, (char *)&number, sizeof number), bytes, 0, &entry) ==
              ROOM_FOUND);
        CHECK(cache_commit(&cache, entry) == LL_STORE_DONE);
        cache_unpin(&cache, entry);
        CHECK(cache.evictions == evictions || cache.heap.free_bytes < capacity / 16 + sizes[6]);
    }
    CHECK(cache.evictions > 50000);
    cache_close(&cache);
}

int main(void) {
    uint64_t seed = announce_seed();
    runs_never_overlap_and_no_free_byte_is_lost(seed);
    mixed_sizes_keep_the_pool_full(seed);
    return 0;
}
