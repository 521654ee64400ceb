/* Two hosts of a cluster in one process, with no etcd, whose clients put and get at random. All that the hosts say to
 * each other passes through a relay, which first leaves it alone and then damages it. The parsers are also given
 * damaged input directly. LOWLAND_FUZZ_STEPS makes the run longer. */
#include "store/fixture.h"

#ifdef HAVE_CLUSTER

#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>

#include "store/cluster/directory/view.h"
#include "store/cluster/migration.h"
#include "store/cluster/tasks/task.h"
#include "store/daemon/dispatch.h"

enum { HOSTS = 2, MEMORY_BYTES = 2 << 20, KEYS = 200, BATCH = 4, PIPES = 64 };

static uint64_t random_state, hits, replies;
static uint64_t below(uint64_t bound) { return next_random(&random_state) % bound; }

static void damage(char *data, size_t bytes) {
    for (uint64_t flips = 1 + below(3); flips; flips--)
        ((unsigned char *)data)[below(bytes > 256 ? 256 : bytes)] ^= 1U << below(8);
}

/* In memory of just its size, so that the sanitizer sees any read past the end. */
static char *damaged_copy(const StoreBuffer *sound, size_t *bytes, bool terminated) {
    *bytes = below(4) ? sound->bytes : 1 + below(sound->bytes);
    char *copy = calloc(1, *bytes + terminated);
    CHECK(copy);
    memcpy(copy, sound->data, *bytes);
    if (below(8)) damage(copy, *bytes);
    return copy;
}

static bool parse_damaged_frame(StoreBuffer *sound) {
    FrameHead head = {.op = (uint8_t)(1 + below(PEER_OP_END - 1)), .is_reply = below(2), .count = (uint16_t)below(4)};
    store_buffer_append(sound, &head, sizeof head);
    for (unsigned index = 0; index < head.count; index++) {
        char key[LL_STORE_MAX_KEY_BYTES] = "key";
        uint16_t key_bytes = op_is_keyed(head.op) && !head.is_reply ? 1 + below(sizeof key) : 0;
        PeerItem item = {fingerprint_of(key, key_bytes), .key_bytes = key_bytes,
                         .holder_count = below(MAX_HOLDERS + 1)};
        store_buffer_append(sound, &item, sizeof item);
        store_buffer_append(sound, key, key_bytes);
    }
    ((FrameHead *)sound->data)->body_bytes = (uint32_t)(sound->bytes - sizeof head);
    size_t bytes = 0;
    char *data = damaged_copy(sound, &bytes, false);
    Frame frame;
    bool whole = frame_parse(data, bytes, below(8), &frame) == FRAME_WHOLE;
    const char *cursor = frame.body;
    for (unsigned index = 0; whole && index < frame.head.count; index++) {
        PeerItem item;
        frame_next(&cursor, &item);
        CHECK(cursor <= data + bytes && item.holder_count <= MAX_HOLDERS && item.key_bytes <= LL_STORE_MAX_KEY_BYTES);
    }
    free(data);
    return whole;
}

static bool parse_damaged_old_removal(StoreBuffer *sound) {
    store_buffer_print(sound, "lowland removal version 1\n%*s", (int)(below(4) * sizeof(Fingerprint)), "");
    size_t bytes = 0, count = 0;
    char *data = damaged_copy(sound, &bytes, false);
    Table empty;
    StoreBuffer migrated = {0};
    CHECK(table_init(&empty));
    bool accepted = migrate_removal(&empty, data, bytes, &migrated);
    CHECK(!accepted || removal_read(CLUSTER_VERSION, migrated.data, migrated.bytes, &(const char *){NULL}, &count));
    CHECK(!accepted || (count == 0) == (bytes == strlen("lowland removal version 1\n")));
    store_buffer_free(&migrated);
    table_destroy(&empty);
    free(data);
    return accepted;
}

static bool parse_damaged_bookmark(StoreBuffer *sound) {
    Bookmark written = {"name", 3, {next_random(&random_state), below(1000), below(1000)}}, read;
    bookmark_write(sound, &written);
    size_t bytes = 0;
    char *text = damaged_copy(sound, &bytes, true);
    bool accepted = bookmark_read(text, &read) == LL_OK;
    CHECK(!accepted || !memcmp(&read.position, &written.position, sizeof read.position));
    member_read(text, &(Member){0});
    free(text);
    return accepted;
}

static void fuzz_parser(bool (*parse)(StoreBuffer *), uint64_t steps) {
    StoreBuffer sound = {0};
    uint64_t accepted = 0;
    for (uint64_t step = 0; step < steps; step++, store_buffer_clear(&sound)) accepted += parse(&sound);
    CHECK(accepted > steps / 50 && accepted < steps - steps / 50);
    store_buffer_free(&sound);
}

typedef struct {
    Service service;
    Session session;
    StoreOp awaited; /* or 0 */
    uint64_t keys[BATCH];
    int relay; /* listens at the address that the other host knows */
    Endpoint real;
} Host;

static Host hosts[HOSTS];
static struct {
    int from, to;
    StoreBuffer data;
} pipes[PIPES]; /* in pairs; `from` is 0 in a free one */

static uint64_t size_of(uint64_t key) { return key % 20 ? key * 13 % 3000 : 300000 + key; }

static void tell_all(Event head, const void *data, size_t bytes) {
    Event *event = calloc(1, sizeof *event + bytes + 1);
    CHECK(event);
    *event = head;
    memcpy(event->data, data, event->bytes = bytes);
    for (unsigned rank = 0; rank < HOSTS; rank++) {
        if (head.kind == EVENT_MEMBERS) event->self = ((const Member *)data)[rank];
        cluster_handle_event(hosts[rank].service.cluster, event);
        view_settle(hosts[rank].service.cluster);
    }
    free(event);
}

static void send_request(Host *host, const StoreBuffer *request) {
    host->awaited = ((const StoreRequest *)request->data)->op;
    store_buffer_append(&host->session.input, request->data, request->bytes);
}

static void start_hosts(void) {
    Member members[HOSTS];
    ll_error error;
    for (unsigned rank = 0; rank < HOSTS; rank++) {
        Host *host = &hosts[rank];
        CHECK_OK(service_open(&host->service, &(CacheOptions){MEMORY_BYTES, MEMORY_BYTES, .seed = CLUSTER_HASH_SEED},
                              &error),
                 &error);
        ClusterOptions options = {.listen = "0", .name = "fuzz", .host_timeout_s = 60, .replicas = 1 + rank};
        CHECK_OK(cluster_open(&host->service, &options, &error), &error);
        Endpoint relay;
        CHECK_OK(address_resolve(NULL, host->service.cluster->self.address, &host->real, &error), &error);
        CHECK_OK(address_resolve(NULL, "0", &relay, &error), &error);
        CHECK((host->relay = address_listen(&relay, PIPES)) >= 0);
        members[rank] = (Member){rank, 1 + rank, LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL};
        address_text(&relay, members[rank].address);
        host->session = (Session){&host->service, .client = service_join(&host->service, (Key){"x", 1}, 0)};
    }
    tell_all((Event){.kind = EVENT_MEMBERS, .position = {1}}, members, sizeof members);
    tell_all((Event){.kind = EVENT_START, .position = {1}}, "", 0);
    tell_all((Event){.kind = EVENT_LEASE, .number = UINT64_MAX}, "", 0);
}

static void cut(int pipe) {
    for (int end = pipe & ~1; end <= (pipe | 1); end++) {
        close(pipes[end].from);
        pipes[end].from = 0;
        store_buffer_free(&pipes[end].data);
    }
}

static void accept_relayed(const Host *host) {
    int pipe = 0;
    while (pipe < PIPES && pipes[pipe].from) pipe += 2;
    int caller = pipe < PIPES ? accept(host->relay, NULL, NULL) : -1;
    if (caller < 0) return;
    int callee = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(callee > 0 && !connect(callee, (const struct sockaddr *)&host->real.address, host->real.address_bytes));
    pipes[pipe].from = pipes[pipe + 1].to = caller;
    pipes[pipe].to = pipes[pipe + 1].from = callee;
    for (int end = pipe; end <= pipe + 1; end++)
        setsockopt(pipes[end].from, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void relay(int pipe, bool damages) {
    StoreBuffer *data = &pipes[pipe].data;
    size_t wanted = below(4) ? 1 << 18 : 1 + below(100);
    CHECK(store_buffer_reserve(data, wanted));
    ssize_t bytes = recv(pipes[pipe].from, data->data + data->bytes, wanted, MSG_DONTWAIT);
    if (!bytes || (bytes < 0 && errno != EAGAIN) || (damages && !below(1000))) { /* a damaged length may never be met */
        cut(pipe);
        return;
    }
    if (bytes > 0 && damages && !below(12)) damage(data->data + data->bytes, (size_t)bytes);
    data->bytes += bytes > 0 ? (size_t)bytes : 0;
    ssize_t sent = data->bytes ? send(pipes[pipe].to, data->data, data->bytes, MSG_DONTWAIT) : 0;
    if (sent > 0) memmove(data->data, data->data + sent, data->bytes -= (size_t)sent);
}

/* Writes or checks a value, whose bytes follow from its key. */
static void touch_value(const Host *host, uint64_t key, const StoreAnswer *answer, bool checks) {
    static char wanted[400000];
    if (answer->value_bytes > sizeof wanted) return;
    fill_random(wanted, answer->value_bytes, key);
    const StoreExtent *extent = (const StoreExtent *)(answer + 1);
    for (size_t index = 0, done = 0; index < answer->extent_count; done += extent[index++].bytes) {
        char *memory = host->service.cache.pool + extent[index].offset;
        if (host->awaited == STORE_RESERVE)
            memcpy(memory, wanted + done, extent[index].bytes);
        else
            CHECK(!checks ||
                  (answer->value_bytes == size_of(key) && !memcmp(memory, wanted + done, extent[index].bytes)));
    }
}

static void act(Host *host, bool checks) {
    StoreBuffer request = {0}, *reply = &host->session.output;
    session_advance(&host->session);
    session_follow_up(&host->session);
    CHECK(!host->session.refused);
    if (host->session.waiting) return;
    bool holds =
        (host->awaited == STORE_RESERVE || host->awaited == STORE_FETCH) && !((StoreReply *)reply->data)->status;
    store_request_begin(&request,
                        !holds                           ? (below(2) ? STORE_RESERVE : STORE_FETCH)
                        : host->awaited == STORE_RESERVE ? STORE_COMMIT
                                                         : STORE_RELEASE,
                        0, 0);
    for (size_t index = 0, position = sizeof(StoreReply); index < BATCH; index++) {
        if (!holds) {
            host->keys[index] = below(KEYS / BATCH) * BATCH + index;
            store_request_add(&request, size_of(host->keys[index]), (const char *)&host->keys[index], sizeof(uint64_t));
            continue;
        }
        const StoreAnswer *answer = (const StoreAnswer *)(reply->data + position);
        position += sizeof *answer + answer->extent_count * sizeof(StoreExtent);
        if (answer->outcome != LL_STORE_DONE) continue;
        touch_value(host, host->keys[index], answer, checks);
        hits += host->awaited == STORE_FETCH;
        store_request_add(&request, answer->hold, NULL, 0);
    }
    replies++;
    store_buffer_clear(reply);
    send_request(host, &request);
    store_buffer_free(&request);
}

static void remove_some(size_t count) {
    StoreBuffer record = {0};
    Fingerprint fingerprints[KEYS];
    for (size_t index = 0; index < count; index++)
        fingerprints[index] = fingerprint_of((const char *)&(uint64_t){below(KEYS)}, sizeof(uint64_t));
    removal_write(&record, fingerprints, count);
    tell_all((Event){.kind = EVENT_REMOVAL, .position = {1, hosts->service.cluster->position.removals + 1}},
             record.data, record.bytes);
    store_buffer_free(&record);
}

static void run(uint64_t steps, bool damages) {
    for (uint64_t end = replies + steps, last = replies, idle = 0; replies < end;
         idle = replies == last ? idle + 1 : 0, last = replies) {
        for (Host *host = hosts; host < hosts + HOSTS; host++) {
            accept_relayed(host);
            cluster_listen(host->service.cluster);
            act(host, !damages);
            cluster_work(host->service.cluster, &(uint64_t){0});
        }
        for (int pipe = 0; pipe < PIPES; pipe++)
            if (pipes[pipe].from) relay(pipe, damages);
        if (!below(100)) remove_some(below(20) ? 1 + below(KEYS / 4) : 0);
        if (idle > 20) usleep(20);
    }
}

int main(void) {
    random_state = announce_seed();
    const char *text = getenv("LOWLAND_FUZZ_STEPS");
    uint64_t steps = text ? strtoull(text, NULL, 10) : 20000;
    signal(SIGPIPE, SIG_IGN);
    fuzz_parser(parse_damaged_frame, steps);
    fuzz_parser(parse_damaged_old_removal, steps / 10);
    fuzz_parser(parse_damaged_bookmark, steps);

    start_hosts();
    run(steps / 20, false);
    CHECK(hits > steps / 200 && hosts->service.cluster->stats[HOST_RECEIVED_BYTES]);
    run(steps / 20, true);
    for (Host *host = hosts; host < hosts + HOSTS; host++) {
        Cache *cache = &host->service.cache;
        session_end(&host->session, false);
        cluster_leave(host->service.cluster);
        cache_clear(cache);
        CHECK(cache->heap.free_bytes == MEMORY_BYTES && !cache->spilling_bytes && !host->service.brief_bytes);
        service_close(&host->service);
    }
    for (int pipe = 0; pipe < PIPES; pipe += 2)
        if (pipes[pipe].from) cut(pipe);
    return 0;
}

#else

int main(void) { return puts("built without the cluster, so there is nothing to test") < 0; }

#endif
