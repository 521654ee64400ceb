/* The requests that only ask: about keys, or for every host's stats. */
#include "store/cluster/peers/peers.h"
#include "store/cluster/requests/stages.h"

enum { STATS_POLL_MS = 300 };

static void answer_hosts(StoreBuffer *output, Item *item, const uint16_t *ranks, unsigned count) {
    item->answer.extent_count = (uint16_t)count;
    store_buffer_append(output, &item->answer, sizeof item->answer);
    for (unsigned index = 0; index < count; index++)
        store_buffer_append(output, &(StoreExtent){ranks[index]}, sizeof(StoreExtent));
}

static bool begin_query(Handling *handling) {
    Request *request = handling->request;
    EACH_ITEM(item, request) {
        Entry *entry = handler_look_up(handling, item);
        if (entry) handler_settle(item, LL_STORE_DONE, entry);
        item->settled &= request->header.op != STORE_HOSTS;
    }
    return start_remote_task(handling, &LOOKUP_TASK);
}

static Progress end_query(Handling *handling) {
    Request *request = handling->request;
    StoreOp op = request->header.op;
    bool gap = false;
    EACH_ITEM(item, request) {
        const Subtask *subtask = result_of(request, item);
        item->found = gap ? NULL : table_find(&handling->cache->stored, item->key);
        if (gap)
            item->answer = (StoreAnswer){.outcome = LL_STORE_MISSING};
        else if (item->found)
            handler_settle(item, LL_STORE_DONE, item->found);
        else if (subtask)
            settle_remote(item, LL_STORE_DONE, subtask);
        else if (!item->settled)
            handler_settle_absent(handling->cache, item);
        gap = op == STORE_PREFIX && item->answer.outcome != LL_STORE_DONE;
        if (op != STORE_HOSTS) continue;
        uint16_t own_rank = (uint16_t)handling->service->cluster->self.rank;
        unsigned count = subtask ? subtask->item.holder_count : item->found != NULL;
        answer_hosts(&handling->session->output, item, subtask ? subtask->item.holders : &own_rank, count);
    }
    if (op == STORE_HOSTS) return PROGRESS_ANSWERED;
    handler_answer(handling);
    request->owes_touches = op != STORE_DESCRIBE;
    handling->missed &= op == STORE_DESCRIBE;
    return PROGRESS_ANSWERED;
}

static bool conclude_stats_poll(Task *task) {
    EACH_PEER(peer, task->cluster) {
        if (peer_is_up(peer) && peer->stats_ns < task->started_ns)
            return task->cluster->now_ns > task->started_ns + STATS_POLL_MS * MILLISECOND_NS;
    }
    return true;
}

static const TaskKind STATS_POLL_TASK = {.conclude = conclude_stats_poll};

static bool begin_stats_poll(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    EACH_PEER(peer, cluster) peer_ping(cluster, peer);
    return (handling->request->task = task_start(cluster, &STATS_POLL_TASK, 0, 0));
}

static Progress end_stats_poll(Handling *handling) { return (void)handling, PROGRESS_WAITING; }

const Stages QUERY_STAGES = {begin_query, end_query, FENCED_MISSES};
const Stages STATUS_STAGES = {begin_stats_poll, end_stats_poll, FENCED_WORKS};
