#include <fcntl.h>
#include <sys/mman.h>

#include "store/client/claims.h"
#include "store/client/copy/locate.h"
#include "store/engine/disk/checksum.h"
#include "store/fixture.h"

static void checksums_are_crc32c(uint64_t random) {
    CHECK(crc32c(0, "123456789", 9) == 0xe3069283 && crc32c_portable(0, "123456789", 9) == 0xe3069283);
    char data[300];
    fill_random(data, sizeof data, random);
    for (size_t cut = 0; cut <= sizeof data; cut++)
        CHECK(crc32c(crc32c(0, data, cut), data + cut, sizeof data - cut) == crc32c_portable(0, data, sizeof data));
}

/* With few hashes, clusters are long and wrap round the table's end. */
static void the_table_tells_colliding_keys_apart(uint64_t random) {
    enum { KEYS = 3000 };
    static Entry *entries[KEYS];
    Table table;
    CHECK(table_init(&table));
    for (int step = 0; step < 30000; step++) {
        uint32_t number = next_random(&random) % KEYS;
        Key key = {(char *)&number, sizeof number, number % 97 * 13 - 600};
        CHECK(table_find(&table, key) == entries[number]);
        if (entries[number]) {
            table_remove(&table, entries[number]);
            free(entries[number]);
            entries[number] = NULL;
            continue;
        }
        CHECK((entries[number] = malloc(sizeof(Entry) + sizeof number)));
        *entries[number] = (Entry){.hash = key.hash, .key_bytes = sizeof number};
        memcpy(entries[number]->key, &number, sizeof number);
        CHECK(table_add(&table, entries[number]));
    }
    table_destroy(&table);
}

static void exactly_the_unwritten_bytes_are_zeroed(uint64_t random) {
    const StoreExtent extents[] = {{200, 30}, {0, 1}, {100, 69}};
    for (int round = 0; round < 2000; round++) {
        StoreClaims claims;
        store_claims_init(&claims);
        StoreClaim *claim =
            store_claims_add(&claims, &(ll_store_item){"k", 1, .value_bytes = 100, .address = 4096}, extents, 3);
        char pool[256], expected[256], written[100] = {0};
        for (uint64_t writes = next_random(&random) % 12; writes; writes--) {
            uint64_t offset = next_random(&random) % 101, bytes = next_random(&random) % 20 % (101 - offset);
            memset(written + offset, 1, bytes);
            CHECK(store_claim_note_written(claim, offset, bytes));
        }
        memset(pool, 1, sizeof pool);
        memset(expected, 1, sizeof expected);
        memcpy(expected + 200, written, 30);
        expected[0] = written[30];
        memcpy(expected + 100, written + 31, 69);
        CHECK(store_claim_zero_unwritten(claim, pool, &(ll_store_options){0}, NULL) == LL_OK);
        CHECK(!memcmp(pool, expected, sizeof pool));
        store_claims_clear(&claims);
    }
}

static bool never(void *context) { return (void)context, false; }

/* A cluster's generations come from the hosts' clocks, so those of two keys may be equal. */
static void values_of_one_generation_keep_files_of_their_own(void) {
    static Fixture fixture;
    open_service(&fixture, 4096, 1 << 20);
    Cache *cache = &fixture.service.cache;
    const char keys[] = "abc";
    Entry *entries[3];
    for (int index = 0; index < 3; index++) {
        CHECK(cache_reserve(cache, table_key(cache->seed, &keys[index], 1), 1, 0, &entries[index]) == ROOM_FOUND);
        cache->pool[cache->heap.runs[entries[index]->first_run].offset] = keys[index];
        CHECK(cache_commit(cache, entries[index]) == LL_STORE_DONE);
        entries[index]->generation = 7;
        cache_unpin(cache, entries[index]);
    }
    CHECK(service_save(&fixture.service, never, NULL, NULL) == LL_OK);
    CHECK(cache->disk->record_count == 3);
    for (int index = 0; index < 3; index++) {
        CHECK(cache_load(cache, entries[index], 0) == ROOM_FOUND);
        while (cache->disk->workers.in_flight) workers_await(&cache->disk->workers);
        CHECK(cache->stored.count == 3 &&
              cache->pool[cache->heap.runs[entries[index]->first_run].offset] == keys[index]);
    }
    service_close(&fixture.service);
    remove_folder(&fixture);
}

static bool locates(void *start, size_t bytes, bool writes, bool old_kernel) {
    StoreLocator locator;
    store_locator_init(&locator, writes);
    if (old_kernel) locator.maps_fd = -1;
    return store_locate(&locator, (ll_store_piece){start, bytes}, &(int){0}, NULL) == LL_OK;
}

static void bad_pointers_are_found_out(void) {
    size_t page = (size_t)getpagesize();
    StoreLocator probe;
    store_locator_init(&probe, false);
    char *pages = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!mprotect(pages + page, page, PROT_READ) && !munmap(pages + 2 * page, page));
    for (int old_kernel = 0; old_kernel < 2; old_kernel++) {
        CHECK(locates(pages + 1, 2 * page - 1, false, old_kernel) && locates(NULL, 0, true, old_kernel));
        CHECK(!locates(pages + 1, 2 * page, false, old_kernel) && !locates(pages, 4 * page, false, old_kernel));
        CHECK(!locates(NULL, 1, false, old_kernel) && !locates(pages, SIZE_MAX, false, old_kernel));
    }
    CHECK(probe.maps_fd < 0 || !locates(pages, page + 1, true, false));
}

/* Files can be renamed through a descriptor that is only a path, but it cannot be synced. */
static void a_remove_that_cannot_be_synced_fails(void) {
    static Fixture fixture;
    ll_store *store = start_daemon(&fixture, 1 << 20, 1 << 20);
    ll_error error;
    ll_store_item item = {"key", 3, &(ll_store_piece){"value", 5}, 1};
    CHECK_OK(ll_store_put(store, &item, 1, &error), &error);
    CHECK_OK(ll_store_spill(store, &item, 1, &error), &error);
    int values = fixture.service.cache.disk->values, sound = dup(values), path = openat(values, ".", O_PATH);
    CHECK(sound >= 0 && path >= 0 && dup2(path, values) == values);
    CHECK(ll_store_remove(store, &item, 1, &error) == LL_SYSTEM && strstr(error.message, "could not be synced"));
    CHECK(dup2(sound, values) == values && !close(sound) && !close(path));
    CHECK_OK(ll_store_remove(store, &item, 1, &error), &error);
    CHECK(item.outcome == LL_STORE_MISSING);
    stop_daemon(&fixture, store);
}

int main(void) {
    uint64_t seed = announce_seed();
    checksums_are_crc32c(seed);
    the_table_tells_colliding_keys_apart(seed);
    exactly_the_unwritten_bytes_are_zeroed(seed);
    values_of_one_generation_keep_files_of_their_own();
    bad_pointers_are_found_out();
    a_remove_that_cannot_be_synced_fails();
    return 0;
}
