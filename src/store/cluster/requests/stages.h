/* What a kind of request does before and after its errand. */
#pragma once

#include "store/cluster/errands/errand.h"

typedef struct {
    bool (*begin)(Handling *handling); /* false without memory */
    /* Once the errand, if there is one, is over. PROGRESS_WAITING passes the request on to the handler for one host. */
    Progress (*end)(Handling *handling);
    enum { FENCED_MISSES, FENCED_FAILS, FENCED_WORKS } when_fenced;
} Stages;

extern const Stages QUERY_STAGES, STATUS_STAGES, FETCH_STAGES, RESERVE_STAGES, COMMIT_STAGES, REMOVE_STAGES;

/* A request must be answered before its client stops waiting. */
bool request_is_overdue(const Handling *handling);
/* Starts an errand for the items that are neither settled nor `found` here, if there are any. False without memory. */
bool ask_about_rest(const Handling *handling, const ErrandKind *kind);
/* Null unless the item's parcel has ended with something to tell. */
Parcel *news_of(const Request *request, const Item *item);
void settle_remote(Item *item, int outcome, const Parcel *parcel);

/* A large get is answered in instalments, so that its client copies one while the next crosses the network. The keys
 * that are still on their way are answered STORE_BUSY, and their errand waits for the client to ask again. */
bool instalment_is_due(const Request *request);
/* Gives the last get's errand to this request if that goes on with it, or else ends the errand. */
void take_up_rest(const Cluster *cluster, Request *request);
