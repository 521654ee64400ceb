/* What each request does. */
#pragma once

#include "store/daemon/session.h"

typedef enum {
    PROGRESS_ANSWERED, /* the reply's body has been added to the session's output */
    PROGRESS_SILENT,   /* done, and it takes no reply */
    PROGRESS_WAITING,  /* call again when a disk job has ended */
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
