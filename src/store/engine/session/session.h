/* What the daemon keeps for one connection of a client. */
#pragma once

#include "store/engine/session/holds.h"
#include "store/engine/session/request.h"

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
