#include "store/cluster/etcd/keyspace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/error.h"

static const char IDENTITY[] = "identity", REMOVALS[] = "removals", MEMBERS[] = "members/";

ll_status keyspace_open(Keyspace *keys, const ClusterOptions *options, ll_error *error) {
    *keys = (Keyspace){.lease_s = options->host_timeout_s, .timeout_ms = (long)options->host_timeout_s * 1000 / 3};
    snprintf(keys->prefix, sizeof keys->prefix, "/lowland/%s", options->name);
    return etcd_open(options, &keys->etcd, error);
}

void keyspace_close(Keyspace *keys) {
    etcd_close(keys->etcd);
    StoreBuffer *buffers[] = {&keys->request, &keys->record, &keys->key, &keys->value};
    for (size_t index = 0; index < sizeof buffers / sizeof *buffers; index++) store_buffer_free(buffers[index]);
}

#define SAY(keys, ...) store_buffer_print(&(keys)->request, __VA_ARGS__)

static void say_key(Keyspace *keys, const char *name) {
    char key[2 * ETCD_KEY_BYTES];
    json_encode(&keys->request, "key", key, (size_t)snprintf(key, sizeof key, "%s/%s", keys->prefix, name));
}

static void say_member_key(Keyspace *keys, const Member *member) {
    char name[ETCD_KEY_BYTES];
    snprintf(name, sizeof name, "%s%u", MEMBERS, member->rank);
    say_key(keys, name);
}

static void say_all_keys(Keyspace *keys) {
    char end[2 * ETCD_KEY_BYTES];
    say_key(keys, "");
    SAY(keys, ",");
    json_encode(&keys->request, "range_end", end, (size_t)snprintf(end, sizeof end, "%s%c", keys->prefix, '/' + 1));
}

/* Uses up `record`. */
static void say_record(Keyspace *keys) {
    SAY(keys, ",");
    json_encode(&keys->request, "value", keys->record.data, keys->record.bytes);
    keys->request.failed |= keys->record.failed;
    store_buffer_clear(&keys->record);
}

/* Begins a transaction that goes ahead if the member's key is still of its incarnation, or absent if it has none. */
static void say_if_member(Keyspace *keys, const Member *member) {
    SAY(keys, "{\"compare\":[{\"target\":\"CREATE\",\"create_revision\":\"%" PRIu64 "\",", member->incarnation);
    say_member_key(keys, member);
    SAY(keys, "}],\"success\":[");
}

static ll_status call(Keyspace *keys, const char *method, Json *reply, ll_error *error) {
    ll_status status = etcd_call(keys->etcd, method, &keys->request, keys->timeout_ms, reply, error);
    store_buffer_clear(&keys->request);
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
static const char *open_pair(Keyspace *keys, Json pair) {
    json_decode(json_field(pair, "key"), &keys->key);
    json_decode(json_field(pair, "value"), &keys->value);
    size_t skipped = strlen(keys->prefix) + 1;
    return keys->key.bytes > skipped && !keys->value.failed ? keys->key.data + skipped : "";
}

static bool read_member(const Keyspace *keys, const char *name, Json pair, Member *member) {
    if (strncmp(name, MEMBERS, strlen(MEMBERS)) != 0) return false;
    unsigned long rank = strtoul(name + strlen(MEMBERS), NULL, 10);
    *member = (Member){(unsigned)rank, json_number(json_field(pair, "create_revision"))};
    member_read(keys->value.data, member);
    return rank < MAX_HOSTS;
}

ll_status keyspace_snapshot(Keyspace *keys, Snapshot *snapshot, ll_error *error) {
    Json reply, pair;
    SAY(keys, "{");
    say_all_keys(keys);
    SAY(keys, "}");
    LL_TRY(call(keys, "kv/range", &reply, error));
    snapshot->revision = header_number(reply, "revision");
    for (Json pairs = json_field(reply, "kvs"); json_next(&pairs, &pair);) {
        const char *name = open_pair(keys, pair);
        Member member;
        if (keys->key.failed || keys->value.failed) snapshot->members.failed = true;
        if (!strcmp(name, IDENTITY)) {
            LL_TRY(identity_read(keys->value.data, &snapshot->version, &snapshot->position.identity, error));
        } else if (!strcmp(name, REMOVALS)) {
            snapshot->position.removals = json_number(json_field(pair, "version"));
            snapshot->position.revision = json_number(json_field(pair, "mod_revision"));
            store_buffer_append(&snapshot->last_removal, keys->value.data, keys->value.bytes);
        } else if (read_member(keys, name, pair, &member)) {
            store_buffer_append(&snapshot->members, &member, sizeof member);
        }
    }
    return snapshot->members.failed || snapshot->last_removal.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory")
                                                                     : LL_OK;
}

ll_status keyspace_found_cluster(Keyspace *keys, ClusterVersion version, ll_error *error) {
    uint64_t identity = 0;
    if (getrandom(&identity, sizeof identity, 0) < 0) return ll_fail_errno(error, errno, "cannot get random numbers");
    SAY(keys, "{\"compare\":[{\"target\":\"CREATE\",\"create_revision\":0,");
    say_key(keys, IDENTITY);
    SAY(keys, "}],\"success\":[{\"request_put\":{");
    say_key(keys, IDENTITY);
    identity_write(&keys->record, version, identity | 1);
    say_record(keys);
    SAY(keys, "}}]}");
    return call(keys, "kv/txn", &(Json){0}, error);
}

ll_status keyspace_grant_lease(Keyspace *keys, ll_error *error) {
    Json reply;
    SAY(keys, "{\"TTL\":%" PRIu64 "}", keys->lease_s);
    LL_TRY(call(keys, "lease/grant", &reply, error));
    keys->lease = json_number(json_field(reply, "ID"));
    return LL_OK;
}

/* A leader that has been deposed, and does not know it yet, still answers keep-alives. So the answer counts only if a
 * read that follows, which takes a quorum, is of the same term. */
ll_status keyspace_renew_lease(Keyspace *keys, const Member *self, Renewal *renewal, ll_error *error) {
    Json reply;
    SAY(keys, "{\"ID\":\"%" PRIu64 "\"}", keys->lease);
    LL_TRY(call(keys, "lease/keepalive", &reply, error));
    uint64_t term = header_number(reply, "raft_term");
    bool live = json_number(json_field(reply, "TTL")) >= keys->lease_s;
    SAY(keys, "{\"keys_only\":true,");
    say_member_key(keys, self);
    SAY(keys, "}");
    LL_TRY(call(keys, "kv/range", &reply, error));
    if (!live || first_pair_number(reply, "create_revision") != self->incarnation)
        *renewal = RENEWAL_TOO_LATE;
    else
        *renewal = term == header_number(reply, "raft_term") ? RENEWAL_DONE : RENEWAL_UNSURE;
    return LL_OK;
}

void keyspace_revoke_lease(Keyspace *keys) {
    SAY(keys, "{\"ID\":\"%" PRIu64 "\"}", keys->lease);
    call(keys, "lease/revoke", &(Json){0}, NULL);
}

ll_status keyspace_check_alarms(Keyspace *keys, bool *raised, ll_error *error) {
    Json reply, alarm;
    SAY(keys, "{}");
    LL_TRY(call(keys, "maintenance/status", &reply, error));
    Json alarms = json_field(reply, "errors");
    *raised = json_next(&alarms, &alarm);
    return LL_OK;
}

ll_status keyspace_write_member(Keyspace *keys, Member *self, bool *written, ll_error *error) {
    say_if_member(keys, self);
    SAY(keys, "{\"request_put\":{\"lease\":\"%" PRIu64 "\",", keys->lease);
    say_member_key(keys, self);
    member_write(&keys->record, self);
    say_record(keys);
    SAY(keys, "}}]}");
    Json reply;
    LL_TRY(call(keys, "kv/txn", &reply, error));
    *written = json_is(json_field(reply, "succeeded"), "true");
    if (*written && !self->incarnation) self->incarnation = header_number(reply, "revision");
    return LL_OK;
}

ll_status keyspace_write_removal(Keyspace *keys, const Member *self, const char *record, size_t bytes,
                                 uint64_t *removals, ll_error *error) {
    say_if_member(keys, self);
    SAY(keys, "{\"request_put\":{");
    say_key(keys, REMOVALS);
    store_buffer_append(&keys->record, record, bytes);
    say_record(keys);
    SAY(keys, "}},{\"request_range\":{\"keys_only\":true,");
    say_key(keys, REMOVALS);
    SAY(keys, "}}]}");
    Json reply, last = {0};
    *removals = 0;
    LL_TRY(call(keys, "kv/txn", &reply, error));
    for (Json responses = json_field(reply, "responses"); json_next(&responses, &last);) continue;
    *removals = first_pair_number(json_field(last, "response_range"), "version");
    return LL_OK;
}

/* False if the watch cannot be trusted from here on, as when somebody is editing our keys. */
static bool pass_on_event(Keyspace *keys, Json event) {
    const KeyspaceWatcher *watcher = &keys->watcher;
    Json pair = json_field(event, "kv");
    const char *name = open_pair(keys, pair);
    uint64_t revision = json_number(json_field(pair, "mod_revision"));
    bool deleted = json_field(event, "type").start;
    if (keys->key.failed || keys->value.failed) return false;
    if (!strcmp(name, REMOVALS) && !deleted) {
        watcher->on_removal(watcher->context, json_number(json_field(pair, "version")), revision, &keys->value);
        return true;
    }
    if (revision <= watcher->members_revision) return true;
    Member member;
    if (!read_member(keys, name, pair, &member)) return false;
    watcher->on_member(watcher->context, &member, revision);
    return true;
}

static void on_watch(void *context, Json result) {
    Keyspace *keys = context;
    bool sound = result.start && !json_is(json_field(result, "canceled"), "true");
    if (!sound) keys->compacted_revision = json_number(json_field(result, "compact_revision"));
    for (Json events = json_field(result, "events"), event; sound && json_next(&events, &event);)
        sound = pass_on_event(keys, event);
    if (!sound) etcd_end_watch(keys->etcd);
}

void keyspace_watch(Keyspace *keys, uint64_t first_revision, KeyspaceWatcher watcher) {
    SAY(keys, "{\"create_request\":{\"fragment\":true,\"start_revision\":\"%" PRIu64 "\",", first_revision);
    say_all_keys(keys);
    SAY(keys, "}}");
    keys->watcher = watcher;
    keys->compacted_revision = 0;
    etcd_watch(keys->etcd, &keys->request, on_watch, keys);
    store_buffer_clear(&keys->request);
}
