/* What all sessions share. */
#pragma once

#include "store/engine/cache/cache.h"
#include "store/protocol/messages.h"

/* A process, which may have several sessions. */
typedef struct {
    Link link;
    uint64_t donated_bytes;
    ll_store_role role;
    size_t session_count, name_bytes;
    char name[];
} Client;

typedef struct {
    uint64_t requests, failures, total_ns, least_ns, most_ns;
} OpCounters;

typedef struct Cluster Cluster;

typedef struct {
    Cache cache;
    Cluster *cluster; /* or null */
    const char *socket_path;
    char metrics_url[128]; /* or empty */
    uint64_t max_memory_bytes, started_ns;
    uint64_t lease_ms; /* only passed on to clients */
    bool is_private, ends_with_donors, stopping;
    bool shows_keys;  /* over HTTP */
    size_t undrained; /* values that a drain has left here */

    Link clients;
    Link lessees; /* the Holds of each session that has taken a lease */
    size_t client_count, donor_count, guest_count;
    uint64_t donated_bytes;
    uint64_t brief_bytes;    /* held only until some copy ends */
    uint64_t next_expiry_ns; /* no lease ends sooner */

    OpCounters counters[STORE_OP_END][2]; /* for one key, and for more */
    uint64_t hits, misses, listings, connections, disconnections;
} Service;

/* Call service_close even if this fails. */
ll_status service_open(Service *service, const CacheOptions *options, ll_error *error);
void service_close(Service *service);

/* Null without memory. */
Client *service_join(Service *service, Key name, uint64_t donated_bytes);
/* A client takes a role once, and only in a pool that ends with its donors. */
void service_give_role(Service *service, Client *client, ll_store_role role);
void service_leave(Service *service, Client *client);
void service_count(Service *service, const StoreRequest *request, bool failed, uint64_t elapsed_ns);
/* Writes the values in memory to the disk tier, if there is one, and fails if a write does. No session may be open. */
ll_status service_save(Service *service, bool (*interrupted)(void *context), void *context, ll_error *error);
