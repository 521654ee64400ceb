/* What the daemon knows of the cluster that it has joined. docs/internals/store.md explains the design. All of
 * it runs on the daemon's one loop, but for a thread that talks to etcd and a few that move values. */
#pragma once

#include "store/engine/session/handlers.h"

enum { MAX_HOSTS = LL_STORE_MAX_HOSTS, ANY_RANK = MAX_HOSTS, CLUSTER_NAME_BYTES = 65 };
/* Hosts must agree on each key's hash, and etcd's record of removals holds it, so this never changes. */
#define CLUSTER_HASH_SEED UINT64_C(0x6c6f776c616e6431)

/* Paths, each of which may be null. */
typedef struct {
    const char *ca, *cert, *key, *crl, *password;
} TlsFiles;

typedef struct {
    const char *etcd; /* null for a store on one host */
    const char *listen, *advertise, *name;
    TlsFiles peer_tls, etcd_tls;
    bool insecure, any_name;
    uint64_t host_timeout_s, join_timeout_ns, replicas, rank;
} ClusterOptions;

/* Sets `service->cluster` and returns once this host serves. Gives up if `stop_fd` becomes readable. */
ll_status cluster_join(Service *service, const ClusterOptions *options, int stop_fd, ll_error *error);
/* No session may be open. */
void cluster_leave(Cluster *cluster);

/* Call cluster_listen when this is readable. */
int cluster_fd(const Cluster *cluster);
void cluster_listen(Cluster *cluster);
/* Call it before the loop sleeps, which it may until `*due_ns`. If true, advance the waiting sessions and call again.
 */
bool cluster_work(Cluster *cluster, uint64_t *due_ns);
void cluster_note_disk_job(Cluster *cluster);

/* In place of handle_request. */
Progress cluster_handle(Handling *handling);
/* For a session that ends while it waits. */
void task_release(Task *task);

/* What each host tells the others. A name that ends in _total is a counter. New rows go at the end. */
#define HOST_STATS(X)                                                                                                  \
    X(KEYS, "keys", "Values that the host holds")                                                                      \
    X(MEMORY_BYTES, "memory_bytes", "Size of its pool")                                                                \
    X(USED_BYTES, "used_bytes", "Bytes of its pool in use")                                                            \
    X(SPARE_BYTES, "spare_bytes", "Bytes that it would lend")                                                          \
    X(DISK_BYTES, "disk_bytes", "Size of its disk tier")                                                               \
    X(DISK_USED_BYTES, "disk_used_bytes", "Bytes of its disk tier in use")                                             \
    X(CLIENTS, "clients", "Its connected clients")                                                                     \
    X(SERVING, "serving", "1 while its membership is live")                                                            \
    X(DIRECTORY_KEYS, "directory_keys", "Keys in its part of the directory")                                           \
    X(HITS, "hits_total", "Keys that its clients' gets found")                                                         \
    X(MISSES, "misses_total", "Keys that its clients' gets did not find")                                              \
    X(LOOKUPS, "lookups_total", "Keys looked up in its part of the directory")                                         \
    X(REQUESTS, "peer_requests_total", "Requests about keys that it sent, to itself too")                              \
    X(MOVED_KEYS, "moved_keys_total", "Directory entries that it moved as hosts came and went")                        \
    X(SENT_BYTES, "sent_bytes_total", "Bytes of values that it sent")                                                  \
    X(RECEIVED_BYTES, "received_bytes_total", "Bytes of values that it received")                                      \
    X(LENT, "lent_total", "Values that it moved to a peer's free memory")                                              \
    X(REBUILT, "rebuilt_total", "Lost replicas that it made again")                                                    \
    X(CONFLICTS, "conflicts_total", "Values that it dropped because another put of the key won")                       \
    X(DISCARDS, "discards_total", "Times it dropped all values, not knowing what was removed in its absence")
#define AS_STAT(id, name, help) HOST_##id,
enum { HOST_STATS(AS_STAT) HOST_STAT_COUNT };

typedef struct {
    unsigned rank;
    const char *address, *trouble;
    bool reachable, draining;
    const uint64_t *stats;
} HostReport;

typedef struct {
    const char *name, *trouble; /* with etcd; empty if there is none */
    unsigned rank, host_count, replicas, version;
    uint64_t epoch, removals;
    bool serving, draining, tls;
} ClusterReport;

ClusterReport cluster_report(Cluster *cluster);
/* In the order of rank. Call cluster_report first. */
HostReport cluster_report_host(const Cluster *cluster, unsigned index);
