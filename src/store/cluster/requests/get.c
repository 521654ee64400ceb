/* A get or a lease: what other hosts hold is brought into this one's pool. */
#include "store/cluster/directory/removals.h"
#include "store/cluster/requests/stages.h"
#include "store/daemon/session/holding.h"

enum { INSTALMENTS = 4, LEAST_INSTALMENT_BYTES = 4 << 20 };

bool instalment_is_due(const Request *request) {
    const Errand *errand = request->errand;
    return request->header.op == STORE_FETCH && !(request->header.flags & STORE_LASTING) &&
           errand->arrived_bytes >= LEAST_INSTALMENT_BYTES &&
           errand->arrived_bytes >= errand->found_bytes / INSTALMENTS;
}

/* Is this request for just the keys that the errand has left? Its client may also have given up and be asking anew, so
 * none may have been removed meanwhile. */
static bool continues(const Cluster *cluster, const Request *request, const Errand *errand) {
    if (request->header.op != STORE_FETCH || request->header.flags || errand->version != cluster->version ||
        !removals_known_since(cluster, errand->first_removals))
        return false;
    const Item *item = request->items, *end = item + request->header.count;
    for (const Parcel *parcel = errand->parcels; parcel < errand->parcels + errand->count; parcel++) {
        if (parcel->handed_over) continue;
        if (item == end || item->number != parcel->number || item->key.bytes != parcel->key.bytes ||
            memcmp(item->key.text, parcel->key.text, item->key.bytes) != 0 ||
            removed_since(cluster, errand->first_removals, parcel->item.print))
            return false;
        item++;
    }
    return item == end;
}

void take_up_rest(const Cluster *cluster, Request *request) {
    Errand *errand = request->rest;
    request->rest = NULL;
    if (!cluster_serves(cluster) || !continues(cluster, request, errand)) {
        errand_release(errand);
        return;
    }
    Item *item = request->items;
    EACH_PARCEL(parcel, errand) {
        if (!parcel->handed_over) item++->parcel = (uint32_t)(parcel - errand->parcels + 1);
    }
    request->errand = errand;
    request->started_ns = errand->started_ns;
    request->stage = STAGE_REMOTE;
}

/* What is in memory here is pinned first, so that making room for the rest does not evict it. */
static bool begin_fetch(Handling *handling) {
    EACH_ITEM(item, handling->request) {
        if ((item->found = handler_look_up(handling, item))) handler_hold_in_memory(handling, item, item->found);
    }
    return ask_about_rest(handling, &GET_ERRAND);
}

static Progress end_fetch(Handling *handling) {
    Request *request = handling->request;
    Errand *errand = request->errand;
    if (!errand) return PROGRESS_WAITING;
    bool goes_on = !errand->finished && !request_is_overdue(handling);
    EACH_ITEM(item, request) {
        Parcel *parcel = item->parcel ? &errand->parcels[item->parcel - 1] : NULL;
        if (!parcel || (parcel->step && !goes_on)) continue;
        parcel->handed_over = !parcel->step && parcel->outcome != LL_STORE_FULL;
        if (!parcel->handed_over) {
            if (goes_on) handler_settle(item, STORE_BUSY, NULL);
            continue;
        }
        if (parcel->outcome == LL_STORE_DONE) handler_hold_in_memory(handling, item, parcel->entry);
        if (parcel->outcome == LL_STORE_WRONG_SIZE) settle_remote(item, LL_STORE_WRONG_SIZE, parcel);
        parcel_let_go(errand, parcel);
    }
    if (goes_on) {
        errand->arrived_bytes = 0;
        request->rest = errand;
        request->errand = NULL;
        return PROGRESS_WAITING;
    }
    EACH_ITEM(item, request) {
        const Parcel *parcel = news_of(request, item);
        if (parcel && parcel->outcome == LL_STORE_FULL)
            handler_settle_no_room(handling, item, parcel->item.value_bytes);
    }
    return PROGRESS_WAITING;
}

const Stages FETCH_STAGES = {begin_fetch, end_fetch, FENCED_MISSES};
