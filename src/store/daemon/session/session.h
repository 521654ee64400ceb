/* One connection's conversation: bytes in, bytes out, and no socket. */
#pragma once

#include "store/daemon/session/holds.h"
#include "store/daemon/session/request.h"

typedef struct {
    Service *service;
    bool is_owner;
    StoreBuffer input, output;
    size_t consumed; /* of the input */
    Request request;
    Holds holds;
    Client *client; /* null until it has said hello */
    bool waiting;   /* the request is not answered yet; until it is, the input must not change */
    bool refused;   /* it broke the protocol. Its holds stay, since it may still be copying */
    bool owed_pool; /* the output must go with the pool's descriptor */
    bool gpu_writes;
    uint32_t timeout_ms; /* the client's, or 0 if it has not said */
    ll_store_placement placement;
} Session;

/* Handles requests from the input until one has left a reply in the output, or has to wait, or the input runs out. */
void session_advance(Session *session);
/* The work that a client need not wait for. Call it once the reply is sent, before any other session advances. */
void session_follow_up(Session *session);
/* With `keep_writes`, says whether reserved space is left; call again to give that up. */
bool session_end(Session *session, bool keep_writes);
