/* The requests that only ask: about keys, or for every host's figures. */
#include "store/cluster/peers/peers.h"
#include "store/cluster/requests/stages.h"

enum { SURVEY_MS = 300 };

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
    return ask_about_rest(handling, &LOOKUP_ERRAND);
}

static Progress end_query(Handling *handling) {
    Request *request = handling->request;
    StoreOp op = request->header.op;
    bool gap = false;
    EACH_ITEM(item, request) {
        const Parcel *parcel = news_of(request, item);
        item->found = gap ? NULL : table_find(&handling->cache->stored, item->key);
        if (gap)
            item->answer = (StoreAnswer){.outcome = LL_STORE_MISSING};
        else if (item->found)
            handler_settle(item, LL_STORE_DONE, item->found);
        else if (parcel)
            settle_remote(item, LL_STORE_DONE, parcel);
        else if (!item->settled)
            handler_settle_absent(handling->cache, item);
        gap = op == STORE_PREFIX && item->answer.outcome != LL_STORE_DONE;
        if (op != STORE_HOSTS) continue;
        uint16_t own_rank = (uint16_t)handling->service->cluster->self.rank;
        unsigned count = parcel ? parcel->item.holder_count : item->found != NULL;
        answer_hosts(&handling->session->output, item, parcel ? parcel->item.holders : &own_rank, count);
    }
    if (op == STORE_HOSTS) return PROGRESS_ANSWERED;
    handler_answer(handling);
    request->owes_touches = op != STORE_DESCRIBE;
    handling->missed &= op == STORE_DESCRIBE;
    return PROGRESS_ANSWERED;
}

static bool conclude_survey(Errand *errand) {
    EACH_PEER(peer, errand->cluster) {
        if (peer_is_up(peer) && peer->figures_ns < errand->started_ns)
            return errand->cluster->now_ns > errand->started_ns + SURVEY_MS * MILLISECOND_NS;
    }
    return true;
}

static const ErrandKind SURVEY_ERRAND = {.conclude = conclude_survey};

static bool begin_survey(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    EACH_PEER(peer, cluster) peer_ping(cluster, peer);
    return (handling->request->errand = errand_start(cluster, &SURVEY_ERRAND, 0, 0));
}

static Progress end_survey(Handling *handling) { return (void)handling, PROGRESS_WAITING; }

const Stages QUERY_STAGES = {begin_query, end_query, FENCED_MISSES};
const Stages STATUS_STAGES = {begin_survey, end_survey, FENCED_WORKS};
