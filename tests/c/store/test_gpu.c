/* The host's side of GPU copies, against a stand-in for the driver. */
#include "store/client/pool.h"
#include "store/fake_cuda.h"
#include "store/fixture.h"

enum { HALF_BYTES = 40 << 20, MOST_PIECES = 40000 };

static char *gpu, *view, host[1 << 20];
static ll_store_piece pieces[MOST_PIECES];
static ll_error error;

/* Puts pieces from the first half of the GPU's memory, and gets them into the second half, `shift` bytes on. */
static void round_trip(ll_store *store, size_t count, size_t shift) {
    ll_store_item item = {"key", 3, pieces, count};
    CHECK_OK(ll_store_clear(store, &error), &error);
    CHECK_OK(ll_store_put(store, &item, 1, &error), &error);
    memset(view + HALF_BYTES, 0, item.value_bytes + shift + 1);
    ll_store_item whole = {"key", 3, &(ll_store_piece){gpu + HALF_BYTES + shift, item.value_bytes}, 1};
    CHECK_OK(ll_store_get(store, &whole, 1, &error), &error);
    const char *found = view + HALF_BYTES + shift;
    for (size_t index = 0; index < count; found += pieces[index++].bytes) {
        const char *start = pieces[index].start;
        CHECK(!memcmp(found, start == host ? host : view + (start - gpu), pieces[index].bytes));
    }
    CHECK(whole.outcome == LL_STORE_DONE && !*found);
}

int main(void) {
    uint64_t random = announce_seed();
    static Fixture fixture;
    ll_store *store = start_daemon(&fixture, UINT64_C(1) << 30, 0);
    CHECK(ll_store_put(store, &(ll_store_item){"key", 3, &(ll_store_piece){(void *)4096, 1}, 1}, 1, &error) ==
          LL_INVALID);
    CHECK(!fake_cuda.started); /* looking at a pointer must not start CUDA */
    gpu = fake_cuda_allocate(2 * HALF_BYTES, &view);
    fill_random(view, HALF_BYTES, random);
    fill_random(host, sizeof host, random + 1);

    for (size_t index = 0; index < 122; index++)
        pieces[index] = (ll_store_piece){gpu + (index << 18), index % 2 ? 16 << 10 : 128 << 10};
    round_trip(store, 122, 0);
    CHECK(fake_cuda.launches == 2 && !fake_cuda.copies && !fake_cuda.unaligned_bytes &&
          fake_cuda.pinned_bytes == POOL_CHUNK_BYTES);

    pieces[0] =
        (ll_store_piece){gpu, 3}; /* then a piece that is aligned with the pool but not with 16, over a chunk's end */
    pieces[1] = (ll_store_piece){gpu + 3, POOL_CHUNK_BYTES + 1001};
    round_trip(store, 2, 0);
    CHECK(!fake_cuda.copies && fake_cuda.unaligned_bytes < 1024 && fake_cuda.pinned_bytes == 2 * POOL_CHUNK_BYTES);

    for (int round = 0; round < 20; round++) {
        size_t count = round ? 1 + next_random(&random) % 30 : MOST_PIECES;
        for (size_t index = 0; index < count; index++)
            pieces[index] =
                (ll_store_piece){next_random(&random) % 5 ? gpu + next_random(&random) % (HALF_BYTES / 2) : host,
                                 next_random(&random) % (round ? 100000 : 100)};
        round_trip(store, count, next_random(&random) % 20);
    }
    CHECK(fake_cuda.copies);

    ll_store_item failing = {"other", 5, &(ll_store_piece){gpu, 64}, 1};
    fake_cuda.fails_launches = true;
    CHECK(ll_store_put(store, &failing, 1, &error) == LL_SYSTEM);
    CHECK(ll_store_exists(store, &failing, 1, &error) == LL_OK && failing.outcome == LL_STORE_MISSING);
    stop_daemon(&fixture, store);
    CHECK(!fake_cuda.pinned_bytes);

    fake_cuda.refuses_pinning = true;
    store = start_daemon(&fixture, 4 << 20, 0);
    pieces[0] = (ll_store_piece){gpu + 16, 1 << 20};
    round_trip(store, 1, 0);
    stop_daemon(&fixture, store);
    return 0;
}
