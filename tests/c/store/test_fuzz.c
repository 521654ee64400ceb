/* Several sessions send plausible requests, some of them damaged, in pieces of any length, and hang up at any moment.
 * LOWLAND_FUZZ_STEPS makes the run longer. */
#include "base/clock.h"
#include "store/daemon/dispatch.h"
#include "store/daemon/report/routes.h"
#include "store/fixture.h"

enum { SESSIONS = 4, MEMORY_BYTES = 128 << 10, DISK_BYTES = 192 << 10 };

static uint64_t random_state, replies[2];
static uint64_t below(uint64_t bound) { return next_random(&random_state) % bound; }

/* A merge of one of the session's reservations, or a read of one of its leases. */
static void compose_about_hold(StoreBuffer *message, const Session *session, StoreOp op) {
    store_request_begin(message, STORE_FETCH_LEASED, 0, 0);
    for (uint32_t number = 0; number < session->holds.count; number++) {
        const Hold *hold = &session->holds.slots[number];
        if (!hold->entry || hold->writes != (op == STORE_MERGE) || (!hold->writers && below(2))) continue;
        uint64_t bytes = hold->entry->value_bytes, offset = below(bytes + 1);
        store_request_begin(message, op, 0, number);
        store_request_add(message, op == STORE_MERGE ? offset : hold->entry->address + offset, NULL, 0);
        store_request_add(message, below(bytes - offset + 1), NULL, 0);
        return;
    }
}

static void compose(StoreBuffer *message, const Session *session) {
    static const StoreOp common[] = {STORE_RESERVE, STORE_RESERVE, STORE_COMMIT, STORE_COMMIT,      STORE_FETCH,
                                     STORE_FETCH,   STORE_RELEASE, STORE_MERGE,  STORE_FETCH_LEASED};
    StoreOp op = !session->client && below(10) ? STORE_HELLO
                 : below(4)                    ? common[below(sizeof common / sizeof *common)]
                                               : (StoreOp)below(STORE_OP_END + 1);
    if ((op == STORE_STOP || op == STORE_CLEAR) && below(8)) op = STORE_EXISTS;
    store_request_begin(message, op, below(4), op == STORE_HELLO ? STORE_PROTOCOL_VERSION : below(2));
    if (op == STORE_COMMIT || op == STORE_RELEASE) {
        for (uint32_t number = 0; number < session->holds.count; number++) {
            const Hold *hold = &session->holds.slots[number];
            if ((hold->in_use && hold->writes == (op == STORE_COMMIT)) || !below(500))
                store_request_add(message, number, NULL, 0);
        }
        return;
    }
    if (op == STORE_MERGE || op == STORE_FETCH_LEASED) {
        compose_about_hold(message, session, op);
        return;
    }
    bool bare = op == STORE_GOODBYE || op == STORE_CLEAR || op >= STORE_STATUS;
    for (uint64_t count = op == STORE_HELLO ? 1 : bare ? 0 : below(8); count; count--) {
        char key[LL_STORE_MAX_KEY_BYTES + 1];
        fill_random(key, sizeof key, below(40));
        uint64_t size = below(40) ? (below(2) ? 5000 : below(16 << 10)) : next_random(&random_state) >> below(64);
        store_request_add(message, op == STORE_FETCH && below(8) ? STORE_ANY_SIZE : size, key,
                          below(50) ? 4 : below(sizeof key + 1));
    }
}

static void damage(StoreBuffer *message) {
    for (uint64_t flips = 1 + below(3); flips; flips--)
        ((unsigned char *)message->data)[below(message->bytes)] ^= 1U << below(8);
    if (!below(4)) message->bytes = below(message->bytes);
    if (!below(10)) fill_random(message->data, message->bytes, below(UINT64_MAX));
}

static void drain(Session *session) {
    for (;;) {
        session_advance(session);
        session_follow_up(session);
        if (!session->output.bytes) return;
        const StoreReply *reply = (const StoreReply *)session->output.data;
        CHECK(reply->body_bytes == session->output.bytes - sizeof *reply);
        replies[reply->status == LL_OK]++;
        store_buffer_clear(&session->output);
    }
}

static void restart(Session *session) {
    if (session_end(session, below(2))) CHECK(!session_end(session, false));
    *session = (Session){session->service};
}

static Key any_parameter(void *text, const char *name) {
    (void)name;
    return (Key){text, below(5)};
}

static void fuzz(uint64_t steps, uint64_t disk_bytes) {
    static Fixture fixture;
    open_service(&fixture, MEMORY_BYTES, disk_bytes);
    Service *service = &fixture.service;
    service->shows_keys = true;
    Cache *cache = &service->cache;
    Session sessions[SESSIONS];
    for (int index = 0; index < SESSIONS; index++) sessions[index] = (Session){service};
    StoreBuffer message = {0};
    for (uint64_t step = 0; step < steps; step++) {
        Session *session = &sessions[below(SESSIONS)];
        if (session->refused || !below(100)) restart(session);
        if (session->waiting) {
            drain(session);
            CHECK(!session->waiting || cache->disk->workers.in_flight); /* or nothing would ever wake it */
            if (session->waiting) workers_await(&cache->disk->workers);
            continue;
        }
        compose(&message, session);
        if (!below(20)) damage(&message);
        for (size_t done = 0, bytes; done < message.bytes && !session->waiting; done += bytes) {
            bytes = below(4) ? message.bytes - done : 1 + below(message.bytes - done);
            store_buffer_append(&session->input, message.data + done, bytes);
            drain(session);
        }
        if (!below(50)) holds_expire(&session->holds, service, monotonic_ns() + 2000000);
        CHECK(!cache->disk || cache->disk->used_bytes <= disk_bytes);
        if (below(100)) continue;
        static const char *const paths[] = {"/get_all_keys", "/query_key", "/batch_query_keys", "/query_segment",
                                            "/metrics"};
        char parameter[4];
        fill_random(parameter, sizeof parameter, below(80));
        WebReply reply = route(service, &(WebRequest){"GET", paths[below(5)], any_parameter, parameter});
        CHECK(reply.code == 200);
        store_buffer_free(&reply.body);
    }
    CHECK(cache->evictions > steps / 100 && (!disk_bytes || cache->loads > steps / 1000));
    for (int index = 0; index < SESSIONS; index++) restart(&sessions[index]);
    CHECK(cache_clear(cache));
    while (cache->disk && cache->disk->workers.in_flight) workers_await(&cache->disk->workers);
    CHECK(cache->heap.free_bytes == MEMORY_BYTES && !cache->evictable_bytes && !cache->spilling_bytes &&
          !cache->policy.count);
    CHECK(!service->brief_bytes && !service->client_count && (!cache->disk || !cache->disk->used_bytes));
    store_buffer_free(&message);
    service_close(service);
    remove_folder(&fixture);
}

static void limits_are_refused_from_the_header_alone(void) {
    ll_error error;
    CHECK(request_check_header(
              &(StoreRequest){11 * (LL_STORE_MAX_BATCH + 1), STORE_EXISTS, .count = LL_STORE_MAX_BATCH + 1}, &error) ==
          LL_INVALID);
    CHECK(request_check_header(&(StoreRequest){UINT32_MAX, STORE_EXISTS, .count = LL_STORE_MAX_BATCH}, &error) ==
          LL_INVALID);
    CHECK(request_check_header(&(StoreRequest){10 + 257, STORE_EXISTS, .count = 1}, &error) == LL_INVALID);
    CHECK_OK(request_check_header(&(StoreRequest){10 + 256, STORE_EXISTS, .count = 1}, &error), &error);
}

int main(void) {
    random_state = announce_seed();
    const char *text = getenv("LOWLAND_FUZZ_STEPS");
    uint64_t steps = text ? strtoull(text, NULL, 10) : 200000;
    limits_are_refused_from_the_header_alone();
    fuzz(steps, 0);
    fuzz(steps / 40, DISK_BYTES);
    printf("%" PRIu64 " requests were answered and %" PRIu64 " refused\n", replies[1], replies[0]);
    CHECK(replies[0] > steps / 100 && replies[1] > steps / 4);
    return 0;
}
