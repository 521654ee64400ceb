/* What every handler of a request uses, on one host or in a cluster. */
#pragma once

#include "store/engine/session/session.h"

typedef enum {
    PROGRESS_ANSWERED, /* the reply's body has been added to the session's output */
    PROGRESS_SILENT,   /* done, and it takes no reply */
    PROGRESS_WAITING,  /* call again when a disk job, or work with other hosts, has ended */
    PROGRESS_FAILED,
    PROGRESS_REFUSED, /* failed, as only a faulty client's request can */
} Progress;

typedef struct {
    Session *session;
    Service *service;
    Cache *cache;
    Request *request;
    bool missed; /* for the counters: some key's outcome was a failure */
    ll_error error;
} Handling;

/* The stored entry, or null. For a walk through the items in order. */
Entry *handler_look_up(const Handling *handling, const Item *item);
void handler_settle_absent(const Cache *cache, Item *item);
/* Writes the items' answers to the session's output. */
Progress handler_answer(Handling *handling);
Progress handler_fail(Handling *handling, Progress progress, ll_status status, const char *message);

/* Gives the item its answer. `entry` may be null. */
static inline void handler_settle(Item *item, int outcome, const Entry *entry) {
    item->settled = true;
    item->answer.outcome = (uint8_t)outcome;
    if (!entry) return;
    item->answer.value_bytes = entry->value_bytes;
    item->answer.address = entry->address;
    item->answer.on_disk = !entry_in_memory(entry) || entry->loading;
}
