/* A put: the reserve asks whether any host has the key, and the commit claims it and has the copies made. */
#include "store/cluster/directory/mirror.h"
#include "store/cluster/requests/stages.h"

static bool begin_reserve(Handling *handling) {
    EACH_ITEM(item, handling->request) item->found = handler_look_up(handling, item);
    return ask_about_rest(handling, &LOOKUP_ERRAND);
}

static Progress end_reserve(Handling *handling) {
    EACH_ITEM(item, handling->request) {
        const Parcel *parcel = news_of(handling->request, item);
        if (parcel) settle_remote(item, LL_STORE_DUPLICATE, parcel);
    }
    return PROGRESS_WAITING;
}

static bool begin_commit(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    Holds *holds = &handling->session->holds;
    if (!(request->errand = errand_start(cluster, &PUT_ERRAND, request->header.count, 0))) return false;
    ll_store_placement *placement = &request->errand->placement;
    *placement = handling->session->placement;
    if (!placement->replicas) placement->replicas = (unsigned)cluster->options.replicas;
    if (placement->replicas < placement->host_count) placement->replicas = placement->host_count;
    EACH_ITEM(item, request) {
        Hold *hold = holds_find(holds, item->number);
        if (!hold || !hold->writes) break;
        Entry *entry = hold->entry;
        handler_settle(item, cache_commit(handling->cache, entry), entry);
        if (entry->state == ENTRY_STORED) {
            entry->generation = mirror_new_id(cluster, placement->replicas);
            errand_add_entry(request->errand, entry);
            item->parcel = (uint32_t)request->errand->count;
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
        const Parcel *parcel = news_of(request, item);
        if (parcel) item->answer.outcome = parcel->outcome;
    }
    if (request->errand->finished) return handler_answer(handling);
    return handler_fail(handling, PROGRESS_FAILED, LL_TIMED_OUT,
                        "the values are stored on this host, but another that they need has not answered in time");
}

const Stages RESERVE_STAGES = {begin_reserve, end_reserve, FENCED_FAILS};
const Stages COMMIT_STAGES = {begin_commit, end_commit, FENCED_FAILS};
