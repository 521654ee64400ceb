/* A client's request in a cluster. Other hosts settle what they can, and the handler for one host does the rest. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/requests/stages.h"

static const Stages *const stages[STORE_OP_END] = {
    [STORE_EXISTS] = &QUERY_STAGES,    [STORE_PREFIX] = &QUERY_STAGES,  [STORE_DESCRIBE] = &QUERY_STAGES,
    [STORE_HOSTS] = &QUERY_STAGES,     [STORE_STATUS] = &STATUS_STAGES, [STORE_FETCH] = &FETCH_STAGES,
    [STORE_RESERVE] = &RESERVE_STAGES, [STORE_COMMIT] = &COMMIT_STAGES, [STORE_REMOVE] = &REMOVE_STAGES,
    [STORE_CLEAR] = &REMOVE_STAGES,
};

/* A short lapse, as while etcd elects a leader, is waited out. */
static Progress answer_fenced(Handling *handling, const Stages *stage) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    if (!cluster->fenced_since_ns) cluster->tick_ns = 0;
    if ((!cluster->fenced_since_ns || cluster->now_ns < cluster->fenced_since_ns + cluster->retry_window_ns) &&
        !request_is_overdue(handling))
        return PROGRESS_WAITING;
    EACH_ITEM(item, request) {
        Hold *hold = request->header.op == STORE_COMMIT ? holds_find(&handling->session->holds, item->number) : NULL;
        if (hold) holds_drop(&handling->session->holds, handling->service, hold);
        handler_settle(item, LL_STORE_MISSING, NULL);
    }
    if (request->header.op == STORE_FETCH) handling->service->misses += request->header.count;
    if (stage->when_fenced == FENCED_MISSES) return handler_answer(handling);
    ll_set_error(&handling->error, LL_PEER_LOST, 0, "this host is cut off from the cluster '%s': %s",
                 cluster->options.name, *cluster->trouble ? cluster->trouble : "its membership has lapsed");
    return PROGRESS_FAILED;
}

static Progress configure(Handling *handling) {
    const Request *request = handling->request;
    uint64_t replicas = request->items->number & ~STORE_BINDING;
    ll_store_placement placement = {(uint32_t)replicas, request->header.count - 1};
    if (replicas > LL_STORE_MAX_REPLICAS)
        return handler_fail(handling, PROGRESS_REFUSED, LL_INVALID, "too many replicas");
    for (unsigned index = 0; index < placement.host_count; index++) {
        uint64_t rank = request->items[index + 1].number;
        placement.hosts[index] = rank < MAX_HOSTS ? (uint32_t)rank : NO_HOST;
        const Cluster *cluster = handling->service->cluster;
        if (!(request->items->number & STORE_BINDING) || !cluster->peer_count ||
            peer_of_rank(cluster, placement.hosts[index]))
            continue;
        ll_set_error(&handling->error, LL_NOT_FOUND, 0, "no host of the cluster has rank %" PRIu64, rank);
        return PROGRESS_FAILED;
    }
    handling->session->placement = placement;
    handling->session->timeout_ms = request->header.argument;
    return PROGRESS_ANSWERED;
}

static Progress drain(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    if (!handling->session->is_owner)
        return handler_fail(handling, PROGRESS_FAILED, LL_DENIED, "only the store's owner may drain it");
    if (cluster->draining) return PROGRESS_WAITING;
    if (handling->request->begun) return handler_fail(handling, PROGRESS_FAILED, LL_SYSTEM, cluster->drain_refusal);
    if (!cluster_serves(cluster))
        return handler_fail(handling, PROGRESS_FAILED, LL_PEER_LOST,
                            "this host is cut off from its cluster, so it cannot drain");
    cluster->draining = cluster->drain.wanted = true;
    membership_drain(cluster->membership);
    return PROGRESS_WAITING;
}

Progress cluster_handle(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    const Stages *stage = stages[request->header.op];
    if (request->rest && request->stage == STAGE_NEW && request->header.op != STORE_RELEASE)
        resume_fetch(cluster, request);
    if (request->header.op == STORE_CONFIGURE) return configure(handling);
    if (request->header.op == STORE_DRAIN) return drain(handling);
    if (!stage || request->stage == STAGE_LOCAL) return handle_request(handling);
    cluster->now_ns = monotonic_ns();
    if (request->stage == STAGE_NEW) {
        if (stage->when_fenced != FENCED_WORKS && !cluster_serves(cluster)) return answer_fenced(handling, stage);
        if (!stage->begin(handling))
            return handler_fail(handling, PROGRESS_FAILED, LL_NO_MEMORY, "the daemon is out of memory");
        request->stage = STAGE_REMOTE;
    }
    if (request->task && !request->task->finished && !request_is_overdue(handling) && !partial_reply_is_due(request))
        return PROGRESS_WAITING;
    Progress progress = stage->end(handling);
    if (request->task) task_release(request->task);
    request->task = NULL;
    if (progress != PROGRESS_WAITING) return progress;
    request->stage = STAGE_LOCAL;
    request->begun = request->header.op == STORE_FETCH; /* whose first pass is done */
    return handle_request(handling);
}
