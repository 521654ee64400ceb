/* What each request does. */
#pragma once

#include "store/daemon/session/session.h"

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

Progress handle_request(Handling *handling);
/* Counts as used what a query found. */
void handle_touches(Cache *cache, Request *request);

/* The parts that a cluster's handlers share. */
Entry *handler_look_up(const Handling *handling, const Item *item);
void handler_settle(Item *item, int outcome, const Entry *entry);
void handler_settle_absent(const Cache *cache, Item *item);
void handler_settle_no_room(const Handling *handling, Item *item, uint64_t bytes);
/* The first pass of a fetch, for one item. */
void handler_hold_in_memory(const Handling *handling, Item *item, Entry *entry);
Progress handler_answer(Handling *handling);
Progress handler_fail(Handling *handling, Progress progress, ll_status status, const char *message);
