#include "store/cluster/etcd/keeper.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "store/cluster/etcd/etcd.h"
#include "store/cluster/peers/wire.h"

enum { KEY_BYTES = CLUSTER_NAME_BYTES + 32, RETRY_MS = 100, MAX_REPLAYED_REMOVALS = 65536 };
static const char IDENTITY[] = "identity", REMOVALS[] = "removals", MEMBERS[] = "members/";

struct Keeper {
    const ClusterOptions *options;
    Etcd *etcd;
    int news_fd;
    pthread_t thread;
    bool started;
    pthread_mutex_t lock; /* for the two lists, whose members are all News */
    Link news, writes;
    atomic_bool stopping, drain_wanted;

    /* The rest is the thread's own. */
    char prefix[KEY_BYTES];
    long timeout_ms;
    Member self; /* with no incarnation while it is not a member */
    uint64_t lease, renewal_ns;
    bool introduced; /* the daemon has had NEWS_MEMBERS for this incarnation */
    Position position;
    uint64_t members_revision, compacted_revision;
    StoreBuffer request, record, key, value;
};

static News *make_news(News head, const void *data, size_t bytes) {
    News *news = calloc(1, sizeof *news + bytes + 1);
    if (!news) return NULL;
    *news = head;
    news->bytes = bytes;
    if (bytes) memcpy(news->data, data, bytes);
    return news;
}

static void enqueue(Keeper *keeper, Link *queue, News *news) {
    pthread_mutex_lock(&keeper->lock);
    list_append(queue, &news->link);
    pthread_mutex_unlock(&keeper->lock);
}

static News *dequeue(Keeper *keeper, Link *queue) {
    pthread_mutex_lock(&keeper->lock);
    News *news = list_empty(queue) ? NULL : LIST_MEMBER(queue->next, News, link);
    if (news) list_remove(&news->link);
    pthread_mutex_unlock(&keeper->lock);
    return news;
}

/* No news may be lost, so without memory this waits, and the lease lapses. */
static void post(Keeper *keeper, News head, const void *data, size_t bytes) {
    News *news = NULL;
    while (!keeper->stopping && !(news = make_news(head, data, bytes))) usleep(RETRY_MS * 1000);
    if (news) enqueue(keeper, &keeper->news, news);
    eventfd_write(keeper->news_fd, 1);
}

#define SAY(keeper, ...) store_buffer_print(&(keeper)->request, __VA_ARGS__)

static void say_key(Keeper *keeper, const char *name) {
    char key[2 * KEY_BYTES];
    json_encode(&keeper->request, "key", key, (size_t)snprintf(key, sizeof key, "%s/%s", keeper->prefix, name));
}

static void say_own_key(Keeper *keeper) {
    char name[KEY_BYTES];
    snprintf(name, sizeof name, "%s%u", MEMBERS, keeper->self.rank);
    say_key(keeper, name);
}

static void say_all_keys(Keeper *keeper) {
    char end[2 * KEY_BYTES];
    say_key(keeper, "");
    SAY(keeper, ",");
    json_encode(&keeper->request, "range_end", end, (size_t)snprintf(end, sizeof end, "%s%c", keeper->prefix, '/' + 1));
}

/* Uses up `record`. */
static void say_record(Keeper *keeper) {
    SAY(keeper, ",");
    json_encode(&keeper->request, "value", keeper->record.data, keeper->record.bytes);
    keeper->request.failed |= keeper->record.failed;
    store_buffer_clear(&keeper->record);
}

static ll_status call(Keeper *keeper, const char *method, Json *reply, ll_error *error) {
    ll_status status = etcd_call(keeper->etcd, method, &keeper->request, keeper->timeout_ms, reply, error);
    store_buffer_clear(&keeper->request);
    return status;
}

static uint64_t header_number(Json reply, const char *name) {
    return json_number(json_field(json_field(reply, "header"), name));
}

static uint64_t first_pair_number(Json range, const char *name) {
    Json pairs = json_field(range, "kvs"), pair;
    return json_next(&pairs, &pair) ? json_number(json_field(pair, name)) : 0;
}

/* Decodes a pair into `key` and `value`, and gives the key without its prefix. */
static const char *open_pair(Keeper *keeper, Json pair) {
    json_decode(json_field(pair, "key"), &keeper->key);
    json_decode(json_field(pair, "value"), &keeper->value);
    size_t skipped = strlen(keeper->prefix) + 1;
    return keeper->key.bytes > skipped && !keeper->value.failed ? keeper->key.data + skipped : "";
}

static bool read_member(const Keeper *keeper, const char *name, Json pair, Member *member) {
    if (strncmp(name, MEMBERS, strlen(MEMBERS)) != 0) return false;
    unsigned long rank = strtoul(name + strlen(MEMBERS), NULL, 10);
    *member = (Member){(unsigned)rank, json_number(json_field(pair, "create_revision"))};
    member_read(keeper->value.data, member);
    return rank < MAX_HOSTS;
}

/* All of the cluster's keys at one revision. */
typedef struct {
    uint64_t revision;
    Position position;
    StoreBuffer members;
    Json last_removal;
} Snapshot;

#define EACH_MEMBER(member, snapshot)                                                                                  \
    for (const Member *member = (const Member *)(snapshot)->members.data;                                              \
         member && (const char *)member < (snapshot)->members.data + (snapshot)->members.bytes; member++)

static ll_status take_snapshot(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    Json reply, pair;
    SAY(keeper, "{");
    say_all_keys(keeper);
    SAY(keeper, "}");
    LL_TRY(call(keeper, "kv/range", &reply, error));
    snapshot->revision = header_number(reply, "revision");
    for (Json pairs = json_field(reply, "kvs"); json_next(&pairs, &pair);) {
        const char *name = open_pair(keeper, pair);
        Member member;
        if (keeper->key.failed || keeper->value.failed) snapshot->members.failed = true;
        if (!strcmp(name, IDENTITY)) {
            LL_TRY(identity_read(keeper->value.data, &snapshot->position.identity, error));
        } else if (!strcmp(name, REMOVALS)) {
            snapshot->position.removals = json_number(json_field(pair, "version"));
            snapshot->position.revision = json_number(json_field(pair, "mod_revision"));
            snapshot->last_removal = pair;
        } else if (read_member(keeper, name, pair, &member)) {
            store_buffer_append(&snapshot->members, &member, sizeof member);
        }
    }
    return snapshot->members.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory") : LL_OK;
}

static ll_status found_cluster(Keeper *keeper, ll_error *error) {
    uint64_t identity = 0;
    if (getrandom(&identity, sizeof identity, 0) < 0) return ll_fail_errno(error, errno, "cannot get random numbers");
    SAY(keeper, "{\"compare\":[{\"target\":\"CREATE\",\"create_revision\":0,");
    say_key(keeper, IDENTITY);
    SAY(keeper, "}],\"success\":[{\"request_put\":{");
    say_key(keeper, IDENTITY);
    identity_write(&keeper->record, identity | 1);
    say_record(keeper);
    SAY(keeper, "}}]}");
    return call(keeper, "kv/txn", &(Json){0}, error);
}

/* Writes this host's record, if its key is still of the incarnation that it has, or absent if it has none. */
static ll_status write_member(Keeper *keeper, bool *written, ll_error *error) {
    Member self = keeper->self;
    self.draining = keeper->drain_wanted;
    SAY(keeper, "{\"compare\":[{\"target\":\"CREATE\",\"create_revision\":\"%" PRIu64 "\",", self.incarnation);
    say_own_key(keeper);
    SAY(keeper, "}],\"success\":[{\"request_put\":{\"lease\":\"%" PRIu64 "\",", keeper->lease);
    say_own_key(keeper);
    member_write(&keeper->record, &self);
    say_record(keeper);
    SAY(keeper, "}}]}");
    Json reply;
    LL_TRY(call(keeper, "kv/txn", &reply, error));
    *written = json_is(json_field(reply, "succeeded"), "true");
    if (!self.incarnation) self.incarnation = header_number(reply, "revision");
    if (*written) keeper->self = self;
    return LL_OK;
}

static ll_status check_members(Keeper *keeper, const Snapshot *snapshot, bool taken[MAX_HOSTS], ll_error *error) {
    EACH_MEMBER(member, snapshot) {
        taken[member->rank] = true;
        if (!protocols_meet(member->least_protocol, member->most_protocol))
            return ll_fail(error, LL_UNSUPPORTED,
                           "host %u at %s speaks versions %u to %u of the peer protocol, and this lowland %d to %d",
                           member->rank, member->address, member->least_protocol, member->most_protocol,
                           LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL);
        /* Most likely this host's last run. Its record is left to lapse, in case it is not. */
        bool same_address = !strcmp(member->address, keeper->self.address);
        if (same_address && keeper->self.rank == MAX_HOSTS) keeper->self.rank = member->rank;
        if (same_address || (int)member->rank == keeper->options->rank)
            return ll_fail(error, LL_EXISTS, "a member already has rank %u and the address %s", member->rank,
                           member->address);
    }
    return LL_OK;
}

static ll_status join(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    bool taken[MAX_HOSTS] = {0}, written = false;
    keeper->introduced = false;
    etcd_end_watch(keeper->etcd);
    LL_TRY(take_snapshot(keeper, snapshot, error));
    if (!snapshot->position.identity) return found_cluster(keeper, error);
    LL_TRY(check_members(keeper, snapshot, taken, error));
    Json reply;
    SAY(keeper, "{\"TTL\":%" PRIu64 "}", keeper->options->host_timeout_s);
    LL_TRY(call(keeper, "lease/grant", &reply, error));
    keeper->lease = json_number(json_field(reply, "ID"));
    keeper->renewal_ns = 0;
    if (keeper->self.rank < MAX_HOSTS) LL_TRY(write_member(keeper, &written, error));
    for (unsigned rank = 0; !written && keeper->options->rank == ANY_RANK && rank < MAX_HOSTS; rank++) {
        keeper->self.rank = rank;
        if (!taken[rank]) LL_TRY(write_member(keeper, &written, error));
    }
    return written ? LL_OK : ll_fail(error, LL_EXISTS, "no rank is free");
}

/* A leader that has been deposed, and does not know it yet, still answers keep-alives. So the answer counts only if a
 * read that follows, which takes a quorum, is of the same term. */
static ll_status renew(Keeper *keeper, ll_error *error) {
    uint64_t asked_ns = lease_clock_ns(), lifetime_ns = keeper->options->host_timeout_s * 1000000000;
    Json reply;
    SAY(keeper, "{\"ID\":\"%" PRIu64 "\"}", keeper->lease);
    LL_TRY(call(keeper, "lease/keepalive", &reply, error));
    uint64_t term = header_number(reply, "raft_term");
    bool live = json_number(json_field(reply, "TTL")) >= keeper->options->host_timeout_s;
    SAY(keeper, "{\"keys_only\":true,");
    say_own_key(keeper);
    SAY(keeper, "}");
    LL_TRY(call(keeper, "kv/range", &reply, error));
    if (!live || first_pair_number(reply, "create_revision") != keeper->self.incarnation) keeper->self.incarnation = 0;
    if (!keeper->self.incarnation || term != header_number(reply, "raft_term")) return LL_OK;
    keeper->renewal_ns = asked_ns + lifetime_ns / 4;
    if (keeper->introduced) /* a twentieth is left for clocks that run at different rates */
        post(keeper, (News){.kind = NEWS_LEASE, .number = asked_ns + lifetime_ns - lifetime_ns / 20}, NULL, 0);
    return LL_OK;
}

static void move_to(Keeper *keeper, NewsKind kind, Position position) {
    keeper->position = position;
    post(keeper, (News){.kind = kind, .position = position}, keeper->value.data,
         kind == NEWS_REMOVAL ? keeper->value.bytes : 0);
}

/* The key's version counts the removals, so one that was missed always shows. */
static void pass_on_removal(Keeper *keeper, Json pair) {
    Position position = {keeper->position.identity, json_number(json_field(pair, "version")),
                         json_number(json_field(pair, "mod_revision"))};
    if (position.removals > keeper->position.removals)
        move_to(keeper, position.removals == keeper->position.removals + 1 ? NEWS_REMOVAL : NEWS_GAP, position);
}

static void on_watch(void *context, Json result) {
    Keeper *keeper = context;
    bool broken = !result.start || json_is(json_field(result, "canceled"), "true");
    if (broken) keeper->compacted_revision = json_number(json_field(result, "compact_revision"));
    for (Json events = json_field(result, "events"), event; !broken && json_next(&events, &event);) {
        Json pair = json_field(event, "kv");
        const char *name = open_pair(keeper, pair);
        News news = {.kind = NEWS_MEMBER, .revision = json_number(json_field(pair, "mod_revision"))};
        bool is_new = news.revision > keeper->members_revision, deleted = json_field(event, "type").start;
        if (keeper->key.failed || keeper->value.failed)
            broken = true;
        else if (!strcmp(name, REMOVALS) && !deleted)
            pass_on_removal(keeper, pair);
        else if (is_new && read_member(keeper, name, pair, &news.self))
            post(keeper, news, NULL, 0);
        else
            broken = is_new; /* somebody is editing our keys */
    }
    if (broken) etcd_end_watch(keeper->etcd);
}

/* Gives the revision to watch from. etcd's history of the one key is the record of what this host has missed. */
static uint64_t catch_up(Keeper *keeper, const Snapshot *snapshot) {
    Position own = keeper->position, latest = snapshot->position;
    if (!own.identity) {
        move_to(keeper, NEWS_START, latest);
    } else if (own.identity != latest.identity || own.removals > latest.removals || own.revision > latest.revision ||
               (own.removals == latest.removals && own.revision != latest.revision) ||
               latest.removals - own.removals > MAX_REPLAYED_REMOVALS) {
        move_to(keeper, NEWS_GAP, latest);
    } else if (latest.removals - own.removals > 1 && keeper->compacted_revision <= latest.revision) {
        return own.revision < keeper->compacted_revision ? keeper->compacted_revision : own.revision + 1;
    } else {
        open_pair(keeper, snapshot->last_removal);
        pass_on_removal(keeper, snapshot->last_removal);
    }
    return snapshot->revision + 1;
}

static ll_status follow(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    LL_TRY(take_snapshot(keeper, snapshot, error));
    bool listed = false;
    EACH_MEMBER(member, snapshot) {
        listed |= member->rank == keeper->self.rank && member->incarnation == keeper->self.incarnation;
    }
    if (!listed || !snapshot->position.identity) {
        keeper->self.incarnation = 0;
        return LL_OK;
    }
    post(
        keeper,
        (News){
            .kind = NEWS_MEMBERS, .self = keeper->self, .position = snapshot->position, .revision = snapshot->revision},
        snapshot->members.data, snapshot->members.bytes);
    keeper->introduced = true;
    keeper->renewal_ns = 0;
    keeper->members_revision = snapshot->revision;
    SAY(keeper, "{\"create_request\":{\"fragment\":true,\"start_revision\":\"%" PRIu64 "\",",
        catch_up(keeper, snapshot));
    say_all_keys(keeper);
    SAY(keeper, "}}");
    keeper->compacted_revision = 0;
    etcd_watch(keeper->etcd, &keeper->request, on_watch, keeper);
    store_buffer_clear(&keeper->request);
    return LL_OK;
}

static void end_write(Keeper *keeper, News *write, uint64_t removals) {
    post(keeper, (News){.kind = NEWS_WRITTEN, .number = write->number, .position.removals = removals}, NULL, 0);
    free(write);
}

static ll_status write_removal(Keeper *keeper, News *write, ll_error *error) {
    SAY(keeper, "{\"compare\":[{\"target\":\"CREATE\",\"create_revision\":\"%" PRIu64 "\",", keeper->self.incarnation);
    say_own_key(keeper);
    SAY(keeper, "}],\"success\":[{\"request_put\":{");
    say_key(keeper, REMOVALS);
    store_buffer_append(&keeper->record, write->data, write->bytes);
    say_record(keeper);
    SAY(keeper, "}},{\"request_range\":{\"keys_only\":true,");
    say_key(keeper, REMOVALS);
    SAY(keeper, "}}]}");
    Json reply = {0}, last = {0};
    ll_status status = call(keeper, "kv/txn", &reply, error);
    for (Json responses = json_field(reply, "responses"); status == LL_OK && json_next(&responses, &last);) continue;
    end_write(keeper, write, first_pair_number(json_field(last, "response_range"), "version"));
    return status;
}

static ll_status step(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    uint64_t now_ns = lease_clock_ns();
    if (!keeper->self.incarnation) return join(keeper, snapshot, error);
    if (now_ns >= keeper->renewal_ns) return renew(keeper, error);
    if (!etcd_watching(keeper->etcd)) return follow(keeper, snapshot, error);
    if (keeper->drain_wanted && !keeper->self.draining) {
        bool written = false;
        LL_TRY(write_member(keeper, &written, error));
        if (!written) keeper->self.incarnation = 0;
        return LL_OK;
    }
    News *write = dequeue(keeper, &keeper->writes);
    if (write) return write_removal(keeper, write, error);
    etcd_wait(keeper->etcd, (int)((keeper->renewal_ns - now_ns) / 1000000) + 1);
    if (!etcd_watching(keeper->etcd)) usleep(RETRY_MS * 1000 / 4); /* a watch that fails at once must not spin */
    return LL_OK;
}

static void *keep(void *argument) {
    Keeper *keeper = argument;
    while (!keeper->stopping) {
        ll_error error;
        Snapshot snapshot = {0};
        ll_status status = step(keeper, &snapshot, &error);
        store_buffer_free(&snapshot.members);
        if (status == LL_OK) continue;
        post(keeper, (News){.kind = NEWS_TROUBLE, .number = status == LL_UNSUPPORTED}, error.message,
             strlen(error.message));
        for (News *write; (write = dequeue(keeper, &keeper->writes));) end_write(keeper, write, 0);
        usleep(RETRY_MS * 1000);
    }
    SAY(keeper, "{\"ID\":\"%" PRIu64 "\"}", keeper->lease);
    if (keeper->self.incarnation) call(keeper, "lease/revoke", &(Json){0}, NULL);
    return NULL;
}

ll_status keeper_start(const ClusterOptions *options, const Member *self, Position position, int news_fd,
                       Keeper **started, ll_error *error) {
    Keeper *keeper = *started = malloc(sizeof *keeper);
    if (!keeper) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    *keeper = (Keeper){options,
                       .news_fd = news_fd,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .timeout_ms = (long)options->host_timeout_s * 1000 / 3,
                       .self = *self,
                       .position = position};
    list_init(&keeper->news);
    list_init(&keeper->writes);
    snprintf(keeper->prefix, sizeof keeper->prefix, "/lowland/%s", options->name);
    LL_TRY(etcd_open(options, &keeper->etcd, error));
    int failure = pthread_create(&keeper->thread, NULL, keep, keeper);
    keeper->started = !failure;
    return failure ? ll_fail_errno(error, failure, "cannot start a thread") : LL_OK;
}

void keeper_stop(Keeper *keeper) {
    if (!keeper) return;
    keeper->stopping = true;
    if (keeper->started) {
        etcd_wake(keeper->etcd);
        pthread_join(keeper->thread, NULL);
    }
    etcd_close(keeper->etcd);
    LIST_EACH(link, &keeper->news) free(LIST_MEMBER(link, News, link));
    LIST_EACH(link, &keeper->writes) free(LIST_MEMBER(link, News, link));
    StoreBuffer *buffers[] = {&keeper->request, &keeper->record, &keeper->key, &keeper->value};
    for (size_t index = 0; index < sizeof buffers / sizeof *buffers; index++) store_buffer_free(buffers[index]);
    free(keeper);
}

News *keeper_take(Keeper *keeper) { return dequeue(keeper, &keeper->news); }

bool keeper_write_removal(Keeper *keeper, uint64_t ticket, const StoreBuffer *record) {
    News *write = record->failed ? NULL : make_news((News){.number = ticket}, record->data, record->bytes);
    if (!write) return false;
    enqueue(keeper, &keeper->writes, write);
    etcd_wake(keeper->etcd);
    return true;
}

void keeper_drain(Keeper *keeper) {
    keeper->drain_wanted = true;
    etcd_wake(keeper->etcd);
}
