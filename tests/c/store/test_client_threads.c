/* Threads share one handle, on a pool small enough that values keep moving to disk and back. */
#include "store/fixture.h"

enum { THREADS = 4, STEPS = 500, KEYS = 60, MOST_BYTES = 40000 };

typedef struct {
    ll_store *store;
    uint64_t random, hits;
    char name;
} Worker;

static size_t size_of(uint64_t number) { return next_random(&number) % MOST_BYTES; }

static void *work(void *argument) {
    Worker *worker = argument;
    ll_store *store = worker->store;
    ll_error error;
    char expected[MOST_BYTES], found[MOST_BYTES];
    for (int step = 0; step < STEPS; step++) {
        uint64_t number = next_random(&worker->random) % KEYS, choice = next_random(&worker->random) % 10;
        size_t bytes = size_of(number), cut = next_random(&worker->random) % (bytes + 1);
        bool puts = choice < 4, direct = choice == 3 || choice == 4;
        /* Reservations and leases belong to the handle, so each thread takes them on keys of its own. */
        char key[] = {(char)(direct ? number % 4 : number), (char)(direct ? worker->name : 0)},
             *memory = puts ? expected : found;
        if (direct) cut %= (bytes = size_of(number %= 4)) + 1;
        fill_random(expected, bytes, number << 8 | (unsigned char)key[1]);
        memset(found, 0, bytes);
        ll_store_piece pieces[] = {{memory, cut}, {memory + cut, bytes - cut}};
        ll_store_item item = {key, sizeof key, pieces, 2, bytes};
        if (choice == 3) {
            CHECK_OK(ll_store_reserve(store, &item, 1, 0, &error), &error);
            if (item.outcome == LL_STORE_FULL) continue;
            CHECK_OK(ll_store_write(store, &item, 1, &error), &error);
            CHECK_OK(ll_store_publish(store, &item, 1, &error), &error);
            CHECK(item.outcome == LL_STORE_DONE || item.outcome == LL_STORE_DUPLICATE);
        } else if (choice == 4) {
            CHECK_OK(ll_store_lease(store, &item, 1, 0, &error), &error);
            if (item.outcome != LL_STORE_DONE) continue;
            CHECK_OK(ll_store_remove(store, &(ll_store_item){key, sizeof key}, 1, &error), &error);
            CHECK_OK(ll_store_read(store, &item, 1, &error), &error);
            CHECK(item.outcome == LL_STORE_DONE);
            CHECK_OK(ll_store_release(store, &item, 1, &error), &error);
        } else if (choice == 5) {
            CHECK_OK(ll_store_remove(store, &item, 1, &error), &error);
            continue;
        } else {
            CHECK_OK((puts ? ll_store_put : ll_store_get)(store, &item, 1, &error), &error);
        }
        if (puts || item.outcome != LL_STORE_DONE) continue;
        CHECK(!memcmp(found, expected, bytes));
        worker->hits++;
    }
    return NULL;
}

static void *allocate(void *memory, size_t index, size_t bytes) {
    (void)index;
    return *(void **)memory = malloc(bytes);
}

static void helpers_share_a_large_copy(uint64_t seed) {
    static Fixture fixture;
    ll_store *store = start_daemon(&fixture, 16 << 20, 0);
    size_t bytes = (13 << 20) + 5;
    char *value = malloc(bytes + 1), *found = NULL;
    CHECK(value);
    fill_random(value, bytes + 1, seed);
    ll_error error;
    ll_store_item item = {"large", 5, &(ll_store_piece){value + 1, bytes}, 1};
    CHECK_OK(ll_store_put(store, &item, 1, &error), &error);
    CHECK_OK(ll_store_get_new(store, &item, 1, allocate, &found, &error), &error);
    CHECK(item.outcome == LL_STORE_DONE && item.value_bytes == bytes && !memcmp(found, value + 1, bytes));
    free(value);
    free(found);
    stop_daemon(&fixture, store);
}

int main(void) {
    uint64_t seed = announce_seed();
    helpers_share_a_large_copy(seed);
    static Fixture fixture;
    ll_store *store = start_daemon(&fixture, 8 * MOST_BYTES, 20 * MOST_BYTES);
    Worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) {
        workers[index] = (Worker){store, next_random(&seed), .name = (char)('a' + index)};
        CHECK(!pthread_create(&threads[index], NULL, work, &workers[index]));
    }
    for (int index = 0; index < THREADS; index++)
        CHECK(!pthread_join(threads[index], NULL) && workers[index].hits > STEPS / 20);
    stop_daemon(&fixture, store);
    CHECK(fixture.service.cache.loads > 50);
    return 0;
}
