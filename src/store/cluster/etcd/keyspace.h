/* One cluster's keys in etcd, and the transactions on them. For the membership thread. */
#pragma once

#include "store/cluster/etcd/etcd.h"
#include "store/cluster/records.h"

enum { ETCD_KEY_BYTES = CLUSTER_NAME_BYTES + 32 };

/* Called from within any call to etcd, and etcd_wait. */
typedef struct {
    void *context;
    /* A member with no incarnation has gone. */
    void (*on_member)(void *context, const Member *member, uint64_t revision);
    /* `removals` counts this one. */
    void (*on_removal)(void *context, uint64_t removals, uint64_t revision, const StoreBuffer *record);
    uint64_t members_revision; /* up to which the members are known already */
} KeyspaceWatcher;

typedef struct {
    Etcd *etcd;
    char prefix[ETCD_KEY_BYTES];
    long timeout_ms;
    uint64_t lease, lease_s;
    KeyspaceWatcher watcher;
    uint64_t compacted_revision; /* where etcd's history begins, if the last watch failed for that; or 0 */
    StoreBuffer key, value;      /* of the last pair read */
} Keyspace;

/* All of the cluster's keys at one revision. It starts as all zeroes, and the caller frees the buffers. */
typedef struct {
    uint64_t revision, founding_revision;
    Position position;
    unsigned version;
    StoreBuffer members, last_removal;
} Snapshot;

#define EACH_MEMBER(member, snapshot)                                                                                  \
    for (const Member *member = (const Member *)(snapshot)->members.data;                                              \
         member && (const char *)member < (snapshot)->members.data + (snapshot)->members.bytes; member++)

typedef enum { RENEWAL_DONE, RENEWAL_UNSURE, RENEWAL_TOO_LATE } Renewal;

/* Call keyspace_close even if this fails. */
ll_status keyspace_open(Keyspace *keys, const ClusterOptions *options, ll_error *error);
void keyspace_close(Keyspace *keys);

ll_status keyspace_snapshot(Keyspace *keys, Snapshot *snapshot, ll_error *error);
/* Gives the cluster an identity, unless another host has just done so. */
ll_status keyspace_found_cluster(Keyspace *keys, ll_error *error);
/* Gives a cluster of an earlier version the present one. LL_EXISTS while it has members. */
ll_status keyspace_upgrade_cluster(Keyspace *keys, const Snapshot *snapshot, ll_error *error);
void keyspace_watch(Keyspace *keys, uint64_t first_revision, KeyspaceWatcher watcher);

ll_status keyspace_grant_lease(Keyspace *keys, ll_error *error);
ll_status keyspace_renew_lease(Keyspace *keys, const Member *self, Renewal *renewal, ll_error *error);
void keyspace_revoke_lease(Keyspace *keys);
/* Whether etcd has raised an alarm, as it does once it is over its quota. */
ll_status keyspace_check_alarms(Keyspace *keys, bool *raised, ll_error *error);

/* These write only if the member's key is still of its incarnation. One that has none gets one, if its rank is free. */
ll_status keyspace_write_member(Keyspace *keys, Member *self, bool *written, ll_error *error);
/* `*removals` counts the record, or is 0 if that may not have been written. */
ll_status keyspace_write_removal(Keyspace *keys, const Member *self, const char *data, size_t bytes, uint64_t *removals,
                                 ll_error *error);
