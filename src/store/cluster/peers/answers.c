#include "store/cluster/peers/answers.h"

#include "store/cluster/directory/removals.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/peers/conversation.h"

void directory_review(Cluster *cluster) {
    if (!cluster->unsure_since_ns) return;
    /* A member that cannot reach us must not make every miss wait. */
    bool patient = cluster->now_ns < cluster->unsure_since_ns + cluster->patience_ns;
    EACH_PEER(peer, cluster) {
        if (patient && peer->complete_view != cluster->view) return;
    }
    cluster->unsure_since_ns = 0;
}

static StoreBuffer *begin_items(Conversation *conversation, FrameHead request) {
    request.is_reply = true;
    request.body_bytes = request.count * sizeof(PeerItem);
    return conversation_begin(conversation, request);
}

static void look_up(Conversation *conversation, const Frame *request) {
    Cluster *cluster = conversation->cluster;
    bool sure = !cluster->unsure_since_ns && request->head.view == cluster->view;
    StoreBuffer *output = begin_items(conversation, request->head);
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        frame_next(&cursor, &item);
        const PeerItem *found = directory_find(&cluster->directory, item.print);
        item.code = sure ? CODE_MISSING : CODE_UNSURE;
        store_buffer_append(output, found ? found : &item, sizeof item);
    }
    cluster->figures[HOST_LOOKUPS] += request->head.count;
}

/* The first of two puts to arrive wins. But when hosts restate what they hold, the order of arrival means nothing, and
 * readers have most likely been seeing the later put: the earlier was out of reach when that was made. Hanging up on
 * its holders has them restate it, and learn that it has lost. */
static void displace_earlier(Cluster *cluster, const PeerItem *item, const Peer *holder) {
    const PeerItem *rival = directory_find(&cluster->directory, item->print);
    if (!rival || (int64_t)rival->id >= (int64_t)item->id) return; /* one from outside any cluster is negative */
    for (unsigned index = 0; index < rival->holder_count; index++) {
        const Peer *loser = peer_of_rank(cluster, rival->holders[index]);
        if (loser && loser != holder) conversation_close(loser->caller, NULL);
    }
    directory_remove(&cluster->directory, item->print);
}

static const PeerItem *enter(Cluster *cluster, const PeerItem *item, const Peer *holder, bool restated) {
    if (restated) displace_earlier(cluster, item, holder);
    return directory_add(&cluster->directory, item, holder->member.rank);
}

static bool update(Conversation *conversation, const Frame *request) {
    Cluster *cluster = conversation->cluster;
    Peer *holder = conversation->peer;
    if (!removals_known_since(cluster, request->head.removals)) return false;
    StoreBuffer *output = begin_items(conversation, request->head);
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        frame_next(&cursor, &item);
        const PeerItem *winner = NULL;
        if (item.code == CODE_MISSING)
            directory_withdraw(&cluster->directory, &item, holder->member.rank);
        else if (removed_since(cluster, request->head.removals, item.print))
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

static Errand *start_for_peer(Conversation *conversation, const Frame *request, const ErrandKind *kind) {
    Errand *errand = errand_start(conversation->cluster, kind, request->head.count, request->head.body_bytes);
    if (!errand) return NULL;
    errand->asker = conversation;
    errand->request = request->head;
    errand->released = kind != &SEND_ERRAND;
    conversation->open_requests++;
    const char *cursor = request->body;
    for (unsigned index = 0; index < request->head.count; index++) {
        PeerItem item;
        const char *key = frame_next(&cursor, &item);
        item.holders[0] = (uint16_t)conversation->peer->member.rank;
        item.holder_count = 1;
        (item.key_bytes ? errand_add_key(errand, key, item.key_bytes) : errand_add_item(errand, &item))->item = item;
    }
    return errand;
}

bool answer_errand(Errand *errand) {
    if (!errand->asker) return true;
    errand->asker->open_requests--;
    StoreBuffer *output = begin_items(errand->asker, errand->request);
    /* Space that brief holds take up will soon be free. */
    bool soon = errand->cluster->service->brief_bytes && !errand->cluster->draining;
    EACH_PARCEL(parcel, errand) {
        bool later =
            parcel->outcome == STORE_BUSY || (parcel->outcome == LL_STORE_FULL && soon &&
                                              parcel->item.value_bytes <= errand->cluster->cache->heap.capacity_bytes);
        PeerItem item = {.code = parcel->outcome == LL_STORE_DONE ? CODE_DONE : later ? CODE_UNSURE : CODE_MISSING};
        if (parcel->outcome == LL_STORE_NOT_HELD) item.code = CODE_LOST;
        store_buffer_append(output, &item, sizeof item);
    }
    return true;
}

static bool answer_for_values(Conversation *conversation, const Frame *request) {
    Errand *sending = conversation->sending;
    if (request->head.op == PEER_FETCH)
        return !sending && (conversation->sending = start_for_peer(conversation, request, &SEND_ERRAND));
    if (request->head.op != PEER_CONFIRM || !sending || !sending->finished) return false;
    errand_release(sending);
    conversation->sending = NULL;
    conversation_reply(conversation, &request->head, NULL, 0);
    return true;
}

bool answer_request(Conversation *conversation, const Frame *request) {
    Cluster *cluster = conversation->cluster;
    if (conversation->for_values) return answer_for_values(conversation, request);
    switch (request->head.op) {
    case PEER_PING:
        cluster_gather_figures(cluster);
        conversation_reply(conversation, &request->head, cluster->figures, sizeof cluster->figures);
        return true;
    case PEER_LOOKUP: look_up(conversation, request); return true;
    case PEER_UPDATE: return update(conversation, request);
    case PEER_ADOPT: return start_for_peer(conversation, request, &ADOPT_ERRAND);
    case PEER_REPLICATE: return start_for_peer(conversation, request, &REPLICATE_ERRAND);
    default: return false;
    }
}
