/* A remove or a clear. */
#include "base/error.h"
#include "store/cluster/peers/peers.h"
#include "store/cluster/requests/stages.h"

static bool write_removal(Errand *errand) {
    StoreBuffer record = {0};
    removal_write(&record, errand->version, NULL, 0);
    EACH_PARCEL(parcel, errand) store_buffer_append(&record, &parcel->item.print, sizeof(Fingerprint));
    bool sent = keeper_write_removal(errand->cluster->keeper, errand->ticket = ++errand->cluster->last_ticket, &record);
    store_buffer_free(&record);
    return sent;
}

/* The removal is recorded in etcd. Then every member must have applied it, or have ceased to be one. Whoever joins
 * later finds it there. */
static bool conclude_removal(Errand *errand) {
    Cluster *cluster = errand->cluster;
    if (errand->error.status != LL_OK) return true;
    if (!errand->last_ticket) errand->give_up_ns = cluster->now_ns + 2 * cluster->patience_ns;
    bool late = cluster->now_ns > errand->give_up_ns;
    if (!errand->removals && !errand->ticket && !late && write_removal(errand)) errand->last_ticket = errand->ticket;
    if (!errand->removals || !cluster_caught_up(cluster) || cluster->position.removals < errand->removals) {
        if (late)
            ll_set_error(&errand->error, LL_PEER_LOST, 0, "the keys may not have been removed: %s",
                         *cluster->trouble ? cluster->trouble : "etcd does not answer");
        return late;
    }
    const Peer *awaited = NULL;
    EACH_PEER(peer, cluster) {
        if (peer->removals >= errand->removals) continue;
        awaited = peer;
        if (!peer->pings_owed || peer->pinged_removals < errand->removals) peer_ping(cluster, peer);
    }
    if (awaited && late)
        ll_set_error(&errand->error, LL_TIMED_OUT, 0, "host %u at %s is a member, but has not confirmed the removal",
                     awaited->member.rank, awaited->member.address);
    return !awaited || late;
}

static const ErrandKind REMOVE_ERRAND = {&LOOKUP_STEP, .conclude = conclude_removal};

static bool begin_removal(Handling *handling) {
    Request *request = handling->request;
    const Cache *cache = handling->cache;
    if (request->header.op == STORE_CLEAR)
        return (request->errand = errand_start(handling->service->cluster, &REMOVE_ERRAND, 0, 0));
    if (!ask_about_rest(handling, &REMOVE_ERRAND)) return false;
    EACH_ITEM(item, request) {
        if (table_find(&cache->stored, item->key) || table_find(&cache->reserved, item->key))
            parcel_end(&request->errand->parcels[item->parcel - 1], LL_STORE_DONE);
    }
    return true;
}

static Progress end_removal(Handling *handling) {
    Request *request = handling->request;
    const Errand *errand = request->errand;
    if (errand && !errand->finished)
        return handler_fail(handling, PROGRESS_FAILED, LL_TIMED_OUT,
                            "not every host has confirmed the removal in time");
    if (errand && errand->error.status != LL_OK)
        return handler_fail(handling, PROGRESS_FAILED, errand->error.status, errand->error.message);
    EACH_ITEM(item, request) handler_settle(item, news_of(request, item) ? LL_STORE_DONE : LL_STORE_MISSING, NULL);
    return handler_answer(handling);
}

const Stages REMOVE_STAGES = {begin_removal, end_removal, FENCED_FAILS};
