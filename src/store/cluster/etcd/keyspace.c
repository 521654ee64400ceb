#include "store/cluster/etcd/keyspace.h"

#include <errno.h>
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
    store_buffer_free(&keys->key);
    store_buffer_free(&keys->value);
}

/* Requests are built from these parts. A part is null if memory has run out, and then so is all that takes it in. */

static json_t *key_named(const Keyspace *keys, const char *name) {
    char key[2 * ETCD_KEY_BYTES];
    return encode_bytes(key, (size_t)snprintf(key, sizeof key, "%s/%s", keys->prefix, name));
}

static json_t *key_of_member(const Keyspace *keys, const Member *member) {
    char name[ETCD_KEY_BYTES];
    snprintf(name, sizeof name, "%s%u", MEMBERS, member->rank);
    return key_named(keys, name);
}

/* The first key after all those in a folder, which is "" or ends in a slash. */
static json_t *key_after(const Keyspace *keys, const char *folder) {
    char key[2 * ETCD_KEY_BYTES];
    size_t bytes = (size_t)snprintf(key, sizeof key, "%s/%s", keys->prefix, folder);
    key[bytes - 1]++;
    return encode_bytes(key, bytes);
}

/* Frees the record. A lease of 0 is none. */
static json_t *put(json_t *key, StoreBuffer *record, uint64_t lease) {
    json_t *value = record->failed ? NULL : encode_bytes(record->data, record->bytes);
    store_buffer_free(record);
    return json_pack("{s:{s:o,s:o,s:o}}", "request_put", "key", key, "value", value, "lease", encode_number(lease));
}

/* With a revision of 0, this holds if there is no such key. */
static json_t *if_created_at(json_t *key, uint64_t revision) {
    return json_pack("{s:o,s:s,s:o}", "key", key, "target", "CREATE", "create_revision", encode_number(revision));
}

static json_t *if_member(const Keyspace *keys, const Member *member) {
    return if_created_at(key_of_member(keys, member), member->incarnation);
}

static json_t *put_identity(const Keyspace *keys, uint64_t identity) {
    StoreBuffer record = {0};
    identity_write(&record, identity);
    return put(key_named(keys, IDENTITY), &record, 0);
}

static json_t *own_lease(const Keyspace *keys) { return json_pack("{s:o}", "ID", encode_number(keys->lease)); }

/* `reply` may be null. */
static ll_status call(Keyspace *keys, const char *method, json_t *body, const json_t **reply, ll_error *error) {
    return etcd_call(keys->etcd, method, body, keys->timeout_ms, reply ? reply : &(const json_t *){NULL}, error);
}

static uint64_t header_number(const json_t *reply, const char *name) {
    return field_number(json_object_get(reply, "header"), name);
}

static uint64_t first_pair_number(const json_t *range, const char *name) {
    return field_number(json_array_get(json_object_get(range, "kvs"), 0), name);
}

/* Decodes a pair into `key` and `value`, and gives the key without its prefix. */
static const char *open_pair(Keyspace *keys, const json_t *pair) {
    field_bytes(pair, "key", &keys->key);
    field_bytes(pair, "value", &keys->value);
    size_t skipped = strlen(keys->prefix) + 1;
    return keys->key.bytes > skipped && !keys->value.failed ? keys->key.data + skipped : "";
}

static bool read_member(const Keyspace *keys, const char *name, const json_t *pair, Member *member) {
    if (strncmp(name, MEMBERS, strlen(MEMBERS)) != 0) return false;
    unsigned long rank = strtoul(name + strlen(MEMBERS), NULL, 10);
    *member = (Member){(unsigned)rank, field_number(pair, "create_revision")};
    member_read(keys->value.data, member);
    return rank < MAX_HOSTS;
}

ll_status keyspace_snapshot(Keyspace *keys, Snapshot *snapshot, ll_error *error) {
    const json_t *reply = NULL;
    json_t *request = json_pack("{s:o,s:o}", "key", key_named(keys, ""), "range_end", key_after(keys, ""));
    LL_TRY(call(keys, "kv/range", request, &reply, error));
    snapshot->revision = header_number(reply, "revision");
    const json_t *pairs = json_object_get(reply, "kvs");
    for (size_t index = 0; index < json_array_size(pairs); index++) {
        const json_t *pair = json_array_get(pairs, index);
        const char *name = open_pair(keys, pair);
        Member member;
        if (keys->key.failed || keys->value.failed) snapshot->members.failed = true;
        if (!strcmp(name, IDENTITY)) {
            LL_TRY(identity_read(keys->value.data, &snapshot->version, &snapshot->position.identity, error));
            snapshot->founding_revision = field_number(pair, "create_revision");
        } else if (!strcmp(name, REMOVALS)) {
            snapshot->position.removals = field_number(pair, "version");
            snapshot->position.revision = field_number(pair, "mod_revision");
            store_buffer_append(&snapshot->last_removal, keys->value.data, keys->value.bytes);
        } else if (read_member(keys, name, pair, &member)) {
            store_buffer_append(&snapshot->members, &member, sizeof member);
        }
    }
    return snapshot->members.failed || snapshot->last_removal.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory")
                                                                     : LL_OK;
}

ll_status keyspace_found_cluster(Keyspace *keys, ll_error *error) {
    uint64_t identity = 0;
    if (getrandom(&identity, sizeof identity, 0) < 0) return ll_fail_errno(error, errno, "cannot get random numbers");
    json_t *request = json_pack("{s:[o],s:[o]}", "compare", if_created_at(key_named(keys, IDENTITY), 0), "success",
                                put_identity(keys, identity | 1));
    return call(keys, "kv/txn", request, NULL, error);
}

ll_status keyspace_upgrade_cluster(Keyspace *keys, const Snapshot *snapshot, ll_error *error) {
    json_t *if_same = if_created_at(key_named(keys, IDENTITY), snapshot->founding_revision);
    json_t *if_no_members = json_pack("{s:o,s:o,s:s,s:i}", "key", key_named(keys, MEMBERS), "range_end",
                                      key_after(keys, MEMBERS), "target", "CREATE", "create_revision", 0);
    json_t *request = json_pack("{s:[oo],s:[o]}", "compare", if_same, if_no_members, "success",
                                put_identity(keys, snapshot->position.identity));
    const json_t *reply = NULL;
    LL_TRY(call(keys, "kv/txn", request, &reply, error));
    if (json_is_true(json_object_get(reply, "succeeded"))) return LL_OK;
    return ll_fail(error, LL_EXISTS,
                   "it is of version %u, and moves to version %d only once all its hosts have stopped",
                   snapshot->version, CLUSTER_VERSION);
}

ll_status keyspace_grant_lease(Keyspace *keys, ll_error *error) {
    const json_t *reply = NULL;
    LL_TRY(call(keys, "lease/grant", json_pack("{s:o}", "TTL", encode_number(keys->lease_s)), &reply, error));
    keys->lease = field_number(reply, "ID");
    return LL_OK;
}

/* A leader that has been deposed, and does not know it yet, still answers keep-alives. So the answer counts only if a
 * read that follows, which takes a quorum, is of the same term. */
ll_status keyspace_renew_lease(Keyspace *keys, const Member *self, Renewal *renewal, ll_error *error) {
    const json_t *reply = NULL;
    LL_TRY(call(keys, "lease/keepalive", own_lease(keys), &reply, error));
    uint64_t term = header_number(reply, "raft_term");
    bool live = field_number(reply, "TTL") >= keys->lease_s;
    json_t *request = json_pack("{s:o,s:b}", "key", key_of_member(keys, self), "keys_only", true);
    LL_TRY(call(keys, "kv/range", request, &reply, error));
    if (!live || first_pair_number(reply, "create_revision") != self->incarnation)
        *renewal = RENEWAL_TOO_LATE;
    else
        *renewal = term == header_number(reply, "raft_term") ? RENEWAL_DONE : RENEWAL_UNSURE;
    return LL_OK;
}

void keyspace_revoke_lease(Keyspace *keys) { call(keys, "lease/revoke", own_lease(keys), NULL, NULL); }

ll_status keyspace_check_alarms(Keyspace *keys, bool *raised, ll_error *error) {
    const json_t *reply = NULL;
    LL_TRY(call(keys, "maintenance/status", json_object(), &reply, error));
    *raised = json_array_size(json_object_get(reply, "errors"));
    return LL_OK;
}

ll_status keyspace_write_member(Keyspace *keys, Member *self, bool *written, ll_error *error) {
    StoreBuffer record = {0};
    member_write(&record, self);
    json_t *request = json_pack("{s:[o],s:[o]}", "compare", if_member(keys, self), "success",
                                put(key_of_member(keys, self), &record, keys->lease));
    const json_t *reply = NULL;
    LL_TRY(call(keys, "kv/txn", request, &reply, error));
    *written = json_is_true(json_object_get(reply, "succeeded"));
    if (*written && !self->incarnation) self->incarnation = header_number(reply, "revision");
    return LL_OK;
}

ll_status keyspace_write_removal(Keyspace *keys, const Member *self, const char *data, size_t bytes, uint64_t *removals,
                                 ll_error *error) {
    StoreBuffer record = {0};
    store_buffer_append(&record, data, bytes);
    json_t *count = json_pack("{s:{s:o,s:b}}", "request_range", "key", key_named(keys, REMOVALS), "keys_only", true);
    json_t *request = json_pack("{s:[o],s:[oo]}", "compare", if_member(keys, self), "success",
                                put(key_named(keys, REMOVALS), &record, 0), count);
    const json_t *reply = NULL;
    *removals = 0;
    LL_TRY(call(keys, "kv/txn", request, &reply, error));
    const json_t *counted = json_array_get(json_object_get(reply, "responses"), 1);
    *removals = first_pair_number(json_object_get(counted, "response_range"), "version");
    return LL_OK;
}

/* False if the watch cannot be trusted from here on, as when somebody is editing our keys. */
static bool pass_on_event(Keyspace *keys, const json_t *event) {
    const KeyspaceWatcher *watcher = &keys->watcher;
    const json_t *pair = json_object_get(event, "kv");
    const char *name = open_pair(keys, pair);
    uint64_t revision = field_number(pair, "mod_revision");
    bool deleted = json_object_get(event, "type");
    if (keys->key.failed || keys->value.failed) return false;
    if (!strcmp(name, REMOVALS) && !deleted) {
        watcher->on_removal(watcher->context, field_number(pair, "version"), revision, &keys->value);
        return true;
    }
    if (revision <= watcher->members_revision) return true;
    Member member;
    if (!read_member(keys, name, pair, &member)) return false;
    watcher->on_member(watcher->context, &member, revision);
    return true;
}

static void on_watch(void *context, const json_t *result) {
    Keyspace *keys = context;
    bool sound = result && !json_is_true(json_object_get(result, "canceled"));
    if (!sound) keys->compacted_revision = field_number(result, "compact_revision");
    const json_t *events = json_object_get(result, "events");
    for (size_t index = 0; sound && index < json_array_size(events); index++)
        sound = pass_on_event(keys, json_array_get(events, index));
    if (!sound) etcd_end_watch(keys->etcd);
}

void keyspace_watch(Keyspace *keys, uint64_t first_revision, KeyspaceWatcher watcher) {
    json_t *request = json_pack("{s:{s:o,s:o,s:o,s:b}}", "create_request", "key", key_named(keys, ""), "range_end",
                                key_after(keys, ""), "start_revision", encode_number(first_revision), "fragment", true);
    keys->watcher = watcher;
    keys->compacted_revision = 0;
    etcd_watch(keys->etcd, request, on_watch, keys);
}
