/* A client's request in a cluster. Other hosts settle what they can, and the handler for one host does the rest. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/errands/errand.h"

enum { SURVEY_MS = 300, INSTALMENTS = 4, LEAST_INSTALMENT_BYTES = 4 << 20 };

static bool conclude_survey(Errand *errand) {
    EACH_PEER(peer, errand->cluster) {
        if (peer_is_up(peer) && peer->figures_ns < errand->started_ns)
            return errand->cluster->now_ns > errand->started_ns + SURVEY_MS * MILLISECOND_NS;
    }
    return true;
}

static bool write_removal(Errand *errand) {
    StoreBuffer record = {0};
    removal_write(&record, NULL, 0);
    EACH_PARCEL(parcel, errand) store_buffer_append(&record, &parcel->item.print, sizeof(Fingerprint));
    bool sent = keeper_write_removal(errand->cluster->keeper, errand->ticket = ++errand->cluster->last_ticket, &record);
    store_buffer_free(&record);
    return sent;
}

/* The removal is recorded in etcd. Then every member must have applied it, or have ceased to be one. Whoever joins
 * later finds it there. */
static bool conclude_removal(Errand *errand) {
    Cluster *cluster = errand->cluster;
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

static const ErrandKind SURVEY_ERRAND = {.conclude = conclude_survey},
                        REMOVE_ERRAND = {&LOOKUP_STEP, .conclude = conclude_removal};

/* A request must be answered before its client stops waiting. A put is two requests. */
static bool is_overdue(const Handling *handling) {
    StoreOp op = handling->request->header.op;
    uint64_t timeout_ns = handling->session->timeout_ms * MILLISECOND_NS;
    uint64_t allowed_ns = timeout_ns / 10 * (op == STORE_RESERVE || op == STORE_COMMIT ? 4 : 8);
    return timeout_ns && handling->service->cluster->now_ns > handling->request->started_ns + allowed_ns;
}

static Progress fail_for_memory(Handling *handling) {
    return handler_fail(handling, PROGRESS_FAILED, LL_NO_MEMORY, "the daemon is out of memory");
}

/* For the items that are neither settled nor `found` here. With none, there is no errand. */
static bool ask_about_rest(const Handling *handling, const ErrandKind *kind) {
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

/* Null unless the item's parcel has ended with something to tell. */
static Parcel *news_of(const Request *request, const Item *item) {
    Parcel *parcel = item->parcel ? &request->errand->parcels[item->parcel - 1] : NULL;
    return parcel && !parcel->step && parcel->outcome != LL_STORE_MISSING ? parcel : NULL;
}

static void settle_remote(Item *item, int outcome, const Parcel *parcel) {
    handler_settle(item, outcome, NULL);
    item->answer.value_bytes = parcel->item.value_bytes;
    item->answer.address = parcel->item.address;
}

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

/* A large get is answered in instalments, so that its client copies one while the next crosses the network. The keys
 * that are still on their way are answered STORE_BUSY, and their errand waits for the client to ask again. */
static bool instalment_is_due(const Request *request) {
    const Errand *errand = request->errand;
    return request->header.op == STORE_FETCH && !(request->header.flags & STORE_LASTING) &&
           errand->arrived_bytes >= LEAST_INSTALMENT_BYTES &&
           errand->arrived_bytes >= errand->found_bytes / INSTALMENTS;
}

/* Is this request for just the keys that the errand has left? Its client may also have given up and be asking anew, so
 * none may have been removed meanwhile. */
static bool continues(const Cluster *cluster, const Request *request, const Errand *errand) {
    if (request->header.op != STORE_FETCH || request->header.flags ||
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

static void take_up_rest(const Cluster *cluster, Request *request) {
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
    bool goes_on = !errand->finished && !is_overdue(handling);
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

static bool begin_survey(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    EACH_PEER(peer, cluster) peer_ping(cluster, peer);
    return (handling->request->errand = errand_start(cluster, &SURVEY_ERRAND, 0, 0));
}

static Progress end_survey(Handling *handling) { return (void)handling, PROGRESS_WAITING; }

typedef struct {
    bool (*begin)(Handling *handling); /* false without memory */
    /* Once the errand, if there is one, is over. PROGRESS_WAITING passes the request on to the handler for one host. */
    Progress (*end)(Handling *handling);
    enum { FENCED_MISSES, FENCED_FAILS, FENCED_WORKS } when_fenced;
} Stages;

static const Stages stages[STORE_OP_END] = {
    [STORE_EXISTS] = {begin_query, end_query},
    [STORE_PREFIX] = {begin_query, end_query},
    [STORE_DESCRIBE] = {begin_query, end_query},
    [STORE_HOSTS] = {begin_query, end_query},
    [STORE_FETCH] = {begin_fetch, end_fetch},
    [STORE_RESERVE] = {begin_reserve, end_reserve, FENCED_FAILS},
    [STORE_COMMIT] = {begin_commit, end_commit, FENCED_FAILS},
    [STORE_REMOVE] = {begin_removal, end_removal, FENCED_FAILS},
    [STORE_CLEAR] = {begin_removal, end_removal, FENCED_FAILS},
    [STORE_STATUS] = {begin_survey, end_survey, FENCED_WORKS},
};

/* A short lapse, as while etcd elects a leader, is waited out. */
static Progress answer_fenced(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    if (!cluster->fenced_since_ns) cluster->tick_ns = 0;
    if ((!cluster->fenced_since_ns || cluster->now_ns < cluster->fenced_since_ns + cluster->patience_ns) &&
        !is_overdue(handling))
        return PROGRESS_WAITING;
    EACH_ITEM(item, request) {
        Hold *hold = request->header.op == STORE_COMMIT ? holds_find(&handling->session->holds, item->number) : NULL;
        if (hold) holds_drop(&handling->session->holds, handling->service, hold);
        handler_settle(item, LL_STORE_MISSING, NULL);
    }
    if (request->header.op == STORE_FETCH) handling->service->misses += request->header.count;
    if (stages[request->header.op].when_fenced == FENCED_MISSES) return handler_answer(handling);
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
    if (!cluster_serves(cluster))
        return handler_fail(handling, PROGRESS_FAILED, LL_PEER_LOST,
                            "this host is cut off from its cluster, so it cannot drain");
    cluster->draining = cluster->drain.wanted = true;
    keeper_drain(cluster->keeper);
    return PROGRESS_WAITING;
}

Progress cluster_handle(Handling *handling) {
    Cluster *cluster = handling->service->cluster;
    Request *request = handling->request;
    const Stages *stage = &stages[request->header.op];
    if (request->rest && request->stage == STAGE_NEW && request->header.op != STORE_RELEASE)
        take_up_rest(cluster, request);
    if (request->header.op == STORE_CONFIGURE) return configure(handling);
    if (request->header.op == STORE_DRAIN) return drain(handling);
    if (!stage->begin || request->stage == STAGE_LOCAL) return handle_request(handling);
    cluster->now_ns = monotonic_ns();
    if (request->stage == STAGE_NEW) {
        if (stage->when_fenced != FENCED_WORKS && !cluster_serves(cluster)) return answer_fenced(handling);
        if (!stage->begin(handling)) return fail_for_memory(handling);
        request->stage = STAGE_REMOTE;
    }
    if (request->errand && !request->errand->finished && !is_overdue(handling) && !instalment_is_due(request))
        return PROGRESS_WAITING;
    Progress progress = stage->end(handling);
    if (request->errand) errand_release(request->errand);
    request->errand = NULL;
    if (progress != PROGRESS_WAITING) return progress;
    request->stage = STAGE_LOCAL;
    request->begun = request->header.op == STORE_FETCH; /* whose first pass is done */
    return handle_request(handling);
}
