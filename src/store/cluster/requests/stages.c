#include "store/cluster/requests/stages.h"

bool request_is_overdue(const Handling *handling) {
    StoreOp op = handling->request->header.op;
    uint64_t timeout_ns = handling->session->timeout_ms * MILLISECOND_NS;
    uint64_t allowed_ns = timeout_ns / 10 * (op == STORE_RESERVE || op == STORE_COMMIT ? 4 : 8); /* a put is two */
    return timeout_ns && handling->service->cluster->now_ns > handling->request->started_ns + allowed_ns;
}

bool ask_about_rest(const Handling *handling, const ErrandKind *kind) {
    Request *request = handling->request;
    EACH_ITEM(item, request) {
        if (item->settled || item->found) continue;
        if (!request->errand && !(request->errand = errand_start(handling->service->cluster, kind,
                                                                 request->header.count, request->header.body_bytes)))
            return false;
        Parcel *parcel = errand_add_key(request->errand, item->key.text, item->key.bytes);
        parcel->number = item->number;
        item->parcel = (uint32_t)request->errand->count;
    }
    return true;
}

Parcel *news_of(const Request *request, const Item *item) {
    Parcel *parcel = item->parcel ? &request->errand->parcels[item->parcel - 1] : NULL;
    return parcel && !parcel->step && parcel->outcome != LL_STORE_MISSING ? parcel : NULL;
}

void settle_remote(Item *item, int outcome, const Parcel *parcel) {
    handler_settle(item, outcome, NULL);
    item->answer.value_bytes = parcel->item.value_bytes;
    item->answer.address = parcel->item.address;
}
