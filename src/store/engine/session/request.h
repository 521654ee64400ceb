/* Checks and takes apart what a client sent. Nothing in a message is trusted. */
#pragma once

#include "store/engine/index/entry.h"
#include "store/protocol/messages.h"

typedef struct {
    Key key; /* points into the message */
    uint64_t number;
    Entry *found; /* unpinned, so good only until something is evicted or removed */
    StoreAnswer answer;
    uint32_t subtask; /* in the request's task, counting from 1; or 0 */
    bool settled, holding;
} Item;

typedef struct Task Task;

typedef struct {
    StoreRequest header;
    Item *items;
    StoreBuffer storage;
    uint64_t started_ns;
    uint64_t removals;     /* that the disk must have synced before the reply */
    uint64_t failed_syncs; /* before this request */
    bool begun, owes_touches;
    enum { STAGE_NEW, STAGE_REMOTE, STAGE_LOCAL } stage; /* in a cluster */
    Task *task;
    Task *rest; /* of the last fetch, which the next may take up */
} Request;

#define EACH_ITEM(item, request)                                                                                       \
    for (Item *item = (request)->items; item < (request)->items + (request)->header.count; item++)

/* Needs only the header, so that a message past the limits is refused before its body has come. */
ll_status request_check_header(const StoreRequest *header, ll_error *error);
/* `header` has passed the check, and `body` holds all its bytes. */
ll_status request_parse(Request *request, const StoreRequest *header, const char *body, uint64_t seed, ll_error *error);
