/* What a kind of request does before and after its task. */
#pragma once

#include "store/cluster/tasks/task.h"

typedef struct {
    bool (*begin)(Handling *handling); /* false without memory */
    /* Once the task, if there is one, is over. PROGRESS_WAITING passes the request on to the handler for one host. */
    Progress (*end)(Handling *handling);
    enum { FENCED_MISSES, FENCED_FAILS, FENCED_WORKS } when_fenced;
} Stages;

extern const Stages QUERY_STAGES, STATUS_STAGES, FETCH_STAGES, RESERVE_STAGES, COMMIT_STAGES, REMOVE_STAGES;

/* A request must be answered before its client stops waiting. */
bool request_is_overdue(const Handling *handling);
/* Starts a task for the items that are neither settled nor `found` here, if there are any. False without memory. */
bool start_remote_task(const Handling *handling, const TaskKind *kind);
/* Null unless the item's subtask has ended with something to tell. */
Subtask *result_of(const Request *request, const Item *item);
void settle_remote(Item *item, int outcome, const Subtask *subtask);

/* A large get is answered in parts, so that its client copies one while the next crosses the network. The keys
 * that are still on their way are answered STORE_BUSY, and their task waits for the client to ask again. */
bool partial_reply_is_due(const Request *request);
/* Gives the last get's task to this request if that goes on with it, or else ends the task. */
void resume_fetch(const Cluster *cluster, Request *request);
