/* A get or a lease: what other hosts hold is brought into this one's pool. */
#include "store/cluster/directory/removals.h"
#include "store/cluster/requests/stages.h"
#include "store/engine/session/holding.h"

enum { PARTIAL_REPLIES = 4, LEAST_PARTIAL_BYTES = 4 << 20 };

bool partial_reply_is_due(const Request *request) {
    const Task *task = request->task;
    return request->header.op == STORE_FETCH && !(request->header.flags & STORE_LASTING) &&
           task->arrived_bytes >= LEAST_PARTIAL_BYTES && task->arrived_bytes >= task->found_bytes / PARTIAL_REPLIES;
}

/* Is this request for just the keys that the task has left? Its client may also have given up and be asking anew, so
 * none may have been removed meanwhile. */
static bool continues(const Cluster *cluster, const Request *request, const Task *task) {
    if (request->header.op != STORE_FETCH || request->header.flags ||
        !removals_known_since(cluster, task->first_removals))
        return false;
    const Item *item = request->items, *end = item + request->header.count;
    for (const Subtask *subtask = task->subtasks; subtask < task->subtasks + task->count; subtask++) {
        if (subtask->handed_over) continue;
        if (item == end || item->number != subtask->number || item->key.bytes != subtask->key.bytes ||
            memcmp(item->key.text, subtask->key.text, item->key.bytes) != 0 ||
            removed_since(cluster, task->first_removals, subtask->item.fingerprint))
            return false;
        item++;
    }
    return item == end;
}

void resume_fetch(const Cluster *cluster, Request *request) {
    Task *task = request->rest;
    request->rest = NULL;
    if (!cluster_serves(cluster) || !continues(cluster, request, task)) {
        task_release(task);
        return;
    }
    Item *item = request->items;
    EACH_SUBTASK(subtask, task) {
        if (!subtask->handed_over) item++->subtask = (uint32_t)(subtask - task->subtasks + 1);
    }
    request->task = task;
    request->started_ns = task->started_ns;
    request->stage = STAGE_REMOTE;
}

/* What is in memory here is pinned first, so that making room for the rest does not evict it. */
static bool begin_fetch(Handling *handling) {
    EACH_ITEM(item, handling->request) {
        if ((item->found = handler_look_up(handling, item))) handler_hold_in_memory(handling, item, item->found);
    }
    return start_remote_task(handling, &GET_TASK);
}

static Progress end_fetch(Handling *handling) {
    Request *request = handling->request;
    Task *task = request->task;
    if (!task) return PROGRESS_WAITING;
    bool goes_on = !task->finished && !request_is_overdue(handling);
    EACH_ITEM(item, request) {
        Subtask *subtask = item->subtask ? &task->subtasks[item->subtask - 1] : NULL;
        if (!subtask || (subtask->step && !goes_on)) continue;
        subtask->handed_over = !subtask->step && subtask->outcome != LL_STORE_FULL;
        if (!subtask->handed_over) {
            if (goes_on) handler_settle(item, STORE_BUSY, NULL);
            continue;
        }
        if (subtask->outcome == LL_STORE_DONE) handler_hold_in_memory(handling, item, subtask->entry);
        if (subtask->outcome == LL_STORE_WRONG_SIZE) settle_remote(item, LL_STORE_WRONG_SIZE, subtask);
        subtask_unpin(task, subtask);
    }
    if (goes_on) {
        task->arrived_bytes = 0;
        request->rest = task;
        request->task = NULL;
        return PROGRESS_WAITING;
    }
    EACH_ITEM(item, request) {
        const Subtask *subtask = result_of(request, item);
        if (subtask && subtask->outcome == LL_STORE_FULL)
            handler_settle_no_room(handling, item, subtask->item.value_bytes);
    }
    return PROGRESS_WAITING;
}

const Stages FETCH_STAGES = {begin_fetch, end_fetch, FENCED_MISSES};
