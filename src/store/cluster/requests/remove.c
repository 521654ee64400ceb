/* A remove or a clear. */
#include "base/error.h"
#include "store/cluster/peers/peers.h"
#include "store/cluster/requests/stages.h"

static bool write_removal(Task *task) {
    StoreBuffer record = {0};
    removal_write(&record, NULL, 0);
    EACH_SUBTASK(subtask, task) store_buffer_append(&record, &subtask->item.fingerprint, sizeof(Fingerprint));
    bool sent =
        membership_write_removal(task->cluster->membership, task->ticket = ++task->cluster->last_ticket, &record);
    store_buffer_free(&record);
    return sent;
}

/* The removal is recorded in etcd. Then every member must have applied it, or have ceased to be one. Whoever joins
 * later finds it there. */
static bool conclude_removal(Task *task) {
    Cluster *cluster = task->cluster;
    if (task->error.status != LL_OK) return true;
    if (!task->last_ticket) task->give_up_ns = cluster->now_ns + 2 * cluster->retry_window_ns;
    bool late = cluster->now_ns > task->give_up_ns;
    if (!task->removals && !task->ticket && !late && write_removal(task)) task->last_ticket = task->ticket;
    if (!task->removals || !cluster_caught_up(cluster) || cluster->position.removals < task->removals) {
        if (late)
            ll_set_error(&task->error, LL_PEER_LOST, 0, "the keys may not have been removed: %s",
                         *cluster->trouble ? cluster->trouble : "etcd does not answer");
        return late;
    }
    const Peer *awaited = NULL;
    EACH_PEER(peer, cluster) {
        if (peer->removals >= task->removals) continue;
        awaited = peer;
        if (!peer->pings_owed || peer->pinged_removals < task->removals) peer_ping(cluster, peer);
    }
    if (awaited && late)
        ll_set_error(&task->error, LL_TIMED_OUT, 0, "host %u at %s is a member, but has not confirmed the removal",
                     awaited->member.rank, awaited->member.address);
    return !awaited || late;
}

static const TaskKind REMOVE_TASK = {&LOOKUP_STEP, .conclude = conclude_removal};

static bool begin_removal(Handling *handling) {
    Request *request = handling->request;
    const Cache *cache = handling->cache;
    if (request->header.op == STORE_CLEAR)
        return (request->task = task_start(handling->service->cluster, &REMOVE_TASK, 0, 0));
    if (!start_remote_task(handling, &REMOVE_TASK)) return false;
    EACH_ITEM(item, request) {
        if (table_find(&cache->stored, item->key) || table_find(&cache->reserved, item->key))
            subtask_end(&request->task->subtasks[item->subtask - 1], LL_STORE_DONE);
    }
    return true;
}

static Progress end_removal(Handling *handling) {
    Request *request = handling->request;
    const Task *task = request->task;
    if (task && !task->finished)
        return handler_fail(handling, PROGRESS_FAILED, LL_TIMED_OUT,
                            "not every host has confirmed the removal in time");
    if (task && task->error.status != LL_OK)
        return handler_fail(handling, PROGRESS_FAILED, task->error.status, task->error.message);
    EACH_ITEM(item, request) handler_settle(item, result_of(request, item) ? LL_STORE_DONE : LL_STORE_MISSING, NULL);
    return handler_answer(handling);
}

const Stages REMOVE_STAGES = {begin_removal, end_removal, FENCED_FAILS};
