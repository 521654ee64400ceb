/* A handle, and the connections that its threads borrow. */
#pragma once

#include <pthread.h>

#include "store/client/claims.h"
#include "store/client/connection.h"
#include "store/protocol/socket.h"

/* What lasts from one call to the next, on a connection of its own. */
typedef struct {
    pthread_mutex_t request_lock; /* held to use the connection; taken before the others */
    pthread_rwlock_t lock;        /* shared for a copy; exclusive to change the claims or the connection */
    pthread_mutex_t ranges_lock;  /* for what a claim says has been written */
    StoreConnection *connection;
    StoreClaims reservations, leases;
    uint64_t next_sweep_ns;
} StoreDirect;

struct ll_store {
    Link link;
    ll_store_options options; /* with the defaults filled in */
    StoreSocket socket;
    char program[PATH_MAX];
    char name[40]; /* tells the daemon which connections are one client's */
    Link connections;
    StoreConnection *anchor; /* one of them that is never used: it keeps the role alive while others come and go */
    bool may_start, was_private;
    StoreDirect direct;
};

/* An idle connection, or a new one. */
ll_status store_borrow(ll_store *store, StoreConnection **connection, ll_error *error);
/* Passes the call's status through. A broken connection is closed, which ends its holds. */
ll_status store_give_back(ll_store *store, StoreConnection *connection, ll_status status);
