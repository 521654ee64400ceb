/* A put: the reserve asks whether any host has the key, and the commit claims it and has the copies made. */
#include "store/cluster/directory/updates.h"
#include "store/cluster/requests/stages.h"

static bool begin_reserve(Handling *handling) {
    EACH_ITEM(item, handling->request) item->found = handler_look_up(handling, item);
    return start_remote_task(handling, &LOOKUP_TASK);
}

static Progress end_reserve(Handling *handling) {
    EACH_ITEM(item, handling->request) {
        const Subtask *subtask = result_of(handling->request, item);
        if (subtask) settle_remote(item, LL_STORE_DUPLICATE, subtask);
    }
    return PROGRESS_WAITING;
}

static bool begin_commit(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    Holds *holds = &handling->session->holds;
    if (!(request->task = task_start(cluster, &PUT_TASK, request->header.count, 0))) return false;
    ll_store_placement *placement = &request->task->placement;
    *placement = handling->session->placement;
    if (!placement->replicas) placement->replicas = (unsigned)cluster->options.replicas;
    if (placement->replicas < placement->host_count) placement->replicas = placement->host_count;
    EACH_ITEM(item, request) {
        Hold *hold = holds_find(holds, item->number);
        if (!hold || !hold->writes) break;
        Entry *entry = hold->entry;
        handler_settle(item, cache_commit(handling->cache, entry), entry);
        if (entry->state == ENTRY_STORED) {
            entry->generation = new_value_id(cluster, placement->replicas);
            task_add_entry(request->task, entry);
            item->subtask = (uint32_t)request->task->count;
        }
        holds_drop(holds, handling->service, hold);
    }
    return true;
}

static Progress end_commit(Handling *handling) {
    Request *request = handling->request;
    EACH_ITEM(item, request) {
        if (!item->settled)
            return handler_fail(handling, PROGRESS_REFUSED, LL_INVALID, "the connection has no such hold");
        const Subtask *subtask = result_of(request, item);
        if (subtask) item->answer.outcome = subtask->outcome;
    }
    if (request->task->finished) return handler_answer(handling);
    return handler_fail(handling, PROGRESS_FAILED, LL_TIMED_OUT,
                        "the values are stored on this host, but another that they need has not answered in time");
}

const Stages RESERVE_STAGES = {begin_reserve, end_reserve, FENCED_FAILS};
const Stages COMMIT_STAGES = {begin_commit, end_commit, FENCED_FAILS};
