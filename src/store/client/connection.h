/* One socket to the daemon, used by one thread at a time. */
#pragma once

#include "store/client/pool.h"
#include "store/protocol/list.h"

typedef struct {
    Link link;
    int fd;
    const ll_store_options *options; /* the handle's */
    bool busy, broken;
    bool in_cluster, ends_with_donors;
    uint64_t waited_ns; /* so far in this call. In a cluster any answer may be slow, so they share the timeout */
    ll_store_placement placement; /* as the daemon has it */
    bool cut_short;               /* part of a request went out, so nothing more may */
    uint32_t spin_failures, sleeps_owed;
    StorePool *pool;
    StoreBuffer request, reply, grants;
} StoreConnection;

/* Connects `fd`, which does not block, and says hello. LL_NOT_FOUND if nothing listens. The caller closes `*pool_fd`.
 */
ll_status store_connection_greet(StoreConnection *connection, const char *name, ll_store_role role,
                                 StoreWelcome *welcome, int *pool_fd, ll_error *error);
/* For a daemon in a cluster: says where later puts go, and how long it may take over a reply. */
ll_status store_connection_configure(StoreConnection *connection, const ll_store_placement *placement, ll_error *error);
/* Has the daemon hung up? Safe beside another thread's use. */
bool store_connection_lost(const StoreConnection *connection);
ll_status store_connection_fail_lost(const StoreConnection *connection, ll_error *error);
/* With `linger`, gives the daemon a moment to end the connection's holds. */
void store_connection_say_goodbye(StoreConnection *connection, bool linger);

/* Send `request`; store_exchange then puts the whole reply in `reply`. */
ll_status store_send(StoreConnection *connection, ll_error *error);
ll_status store_exchange(StoreConnection *connection, ll_error *error);
