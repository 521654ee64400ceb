#include "store/cluster/peers/answers.h"

#include "store/cluster/directory/removals.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/peers/connection.h"
#include "store/cluster/tasks/task.h"

void directory_review(Cluster *cluster) {
    if (!cluster->unsure_since_ns) return;
    /* A member that cannot reach us must not make every miss wait. */
    bool patient = cluster->now_ns < cluster->unsure_since_ns + cluster->retry_window_ns;
    EACH_PEER(peer, cluster) {
        if (patient && peer->complete_view != cluster->view) return;
    }
    cluster->unsure_since_ns = 0;
}

static StoreBuffer *begin_items(PeerConnection *connection, FrameHead request) {
    request.is_reply = true;
    request.body_bytes = request.count * sizeof(PeerItem);
    return connection_begin(connection, request);
}

static void look_up(PeerConnection *connection, const Frame *request) {
    Cluster *cluster = connection->cluster;
    bool sure = !cluster->unsure_since_ns && request->head.view == cluster->view;
    StoreBuffer *output = begin_items(connection, request->head);
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        frame_next(&cursor, &item);
        const PeerItem *found = directory_find(&cluster->directory, item.fingerprint);
        item.code = sure ? CODE_MISSING : CODE_UNSURE;
        store_buffer_append(output, found ? found : &item, sizeof item);
    }
    cluster->stats[HOST_LOOKUPS] += request->head.count;
}

/* The first of two puts to arrive wins. But when hosts restate what they hold, the order of arrival means nothing, and
 * readers have most likely been seeing the later put: the earlier was out of reach when that was made. Hanging up on
 * its holders has them restate it, and learn that it has lost. */
static void displace_earlier(Cluster *cluster, const PeerItem *item, const Peer *holder) {
    const PeerItem *rival = directory_find(&cluster->directory, item->fingerprint);
    if (!rival || (int64_t)rival->id >= (int64_t)item->id) return; /* one from outside any cluster is negative */
    for (unsigned index = 0; index < rival->holder_count; index++) {
        const Peer *loser = peer_of_rank(cluster, rival->holders[index]);
        if (loser && loser != holder) connection_close(loser->caller, NULL);
    }
    directory_remove(&cluster->directory, item->fingerprint);
}

static const PeerItem *enter(Cluster *cluster, const PeerItem *item, const Peer *holder, bool restated) {
    if (restated) displace_earlier(cluster, item, holder);
    return directory_add(&cluster->directory, item, holder->member.rank);
}

static bool update(PeerConnection *connection, const Frame *request) {
    Cluster *cluster = connection->cluster;
    Peer *holder = connection->peer;
    if (!removals_known_since(cluster, request->head.removals)) return false;
    StoreBuffer *output = begin_items(connection, request->head);
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        frame_next(&cursor, &item);
        const PeerItem *winner = NULL;
        if (item.code == CODE_MISSING)
            directory_withdraw(&cluster->directory, &item, holder->member.rank);
        else if (removed_since(cluster, request->head.removals, item.fingerprint))
            item.code = CODE_MISSING;
        else if (!(winner = enter(cluster, &item, holder, !request->head.id)))
            item.code = CODE_LOST;
        holder->in_directory |= winner != NULL;
        store_buffer_append(output, winner ? winner : &item, sizeof item);
    }
    if (holder->complete_view == request->head.view) return true;
    holder->complete_view = request->head.view;
    cluster->repair.wanted = true;
    if (holder->complete_view != cluster->view && !cluster->unsure_since_ns) cluster->unsure_since_ns = cluster->now_ns;
    directory_review(cluster);
    return true;
}

static Task *start_for_peer(PeerConnection *connection, const Frame *request, const TaskKind *kind) {
    Task *task = task_start(connection->cluster, kind, request->head.count, request->head.body_bytes);
    if (!task) return NULL;
    task->asker = connection;
    task->request = request->head;
    task->released = kind != &SEND_TASK;
    connection->open_requests++;
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        const char *key = frame_next(&cursor, &item);
        item.holders[0] = (uint16_t)connection->peer->member.rank;
        item.holder_count = 1;
        (item.key_bytes ? task_add_key(task, key, item.key_bytes) : task_add_item(task, &item))->item = item;
    }
    return task;
}

bool answer_task(Task *task) {
    if (!task->asker) return true;
    task->asker->open_requests--;
    StoreBuffer *output = begin_items(task->asker, task->request);
    /* Space that brief holds take up will soon be free. */
    bool soon = task->cluster->service->brief_bytes && !task->cluster->draining;
    EACH_SUBTASK(subtask, task) {
        bool later =
            subtask->outcome == STORE_BUSY || (subtask->outcome == LL_STORE_FULL && soon &&
                                               subtask->item.value_bytes <= task->cluster->cache->heap.capacity_bytes);
        PeerItem item = {.code = subtask->outcome == LL_STORE_DONE ? CODE_DONE : later ? CODE_UNSURE : CODE_MISSING};
        if (subtask->outcome == LL_STORE_NOT_HELD) item.code = CODE_LOST;
        store_buffer_append(output, &item, sizeof item);
    }
    return true;
}

static bool answer_for_values(PeerConnection *connection, const Frame *request) {
    Task *sending = connection->sending;
    if (request->head.op == PEER_FETCH)
        return !sending && (connection->sending = start_for_peer(connection, request, &SEND_TASK));
    if (request->head.op != PEER_CONFIRM || !sending || !sending->finished) return false;
    task_release(sending);
    connection->sending = NULL;
    connection_reply(connection, &request->head, NULL, 0);
    return true;
}

bool answer_request(PeerConnection *connection, const Frame *request) {
    Cluster *cluster = connection->cluster;
    if (connection->for_values) return answer_for_values(connection, request);
    switch (request->head.op) {
    case PEER_PING:
        cluster_gather_stats(cluster);
        connection_reply(connection, &request->head, cluster->stats, sizeof cluster->stats);
        return true;
    case PEER_LOOKUP: look_up(connection, request); return true;
    case PEER_UPDATE: return update(connection, request);
    case PEER_ADOPT: return start_for_peer(connection, request, &ADOPT_TASK);
    case PEER_REPLICATE: return start_for_peer(connection, request, &REPLICATE_TASK);
    default: return false;
    }
}
