#include "store/cluster/errands/errand.h"

#include <stdlib.h>

#include "store/cluster/directory/mirror.h"
#include "store/cluster/peers/conversation.h"
#include "store/cluster/peers/peers.h"

/* A large fetch is cut into calls, to keep several connections busy. */
enum { FETCH_PARTS = 2 * VALUE_CONNECTIONS, LEAST_FETCH_BYTES = 2 << 20, MOST_FETCH_BYTES = 16 << 20 };

Errand *errand_start(Cluster *cluster, const ErrandKind *kind, size_t count, size_t key_bytes) {
    Errand *errand = malloc(sizeof *errand + count * sizeof(Parcel) + key_bytes);
    if (!errand) return NULL;
    *errand = (Errand){.cluster = cluster,
                       .kind = kind,
                       .version = cluster->version,
                       .awake = true,
                       .first_removals = cluster->position.removals,
                       .started_ns = cluster->now_ns,
                       .give_up_ns = cluster->now_ns + cluster->patience_ns,
                       .next_key = (char *)(errand->parcels + count)};
    list_append(&cluster->errands, &errand->link);
    return errand;
}

Parcel *errand_add_item(Errand *errand, const PeerItem *item) {
    Parcel *parcel = &errand->parcels[errand->count++];
    *parcel = (Parcel){*item, .step = errand->kind->first, .number = UINT64_MAX};
    return parcel;
}

Parcel *errand_add_key(Errand *errand, const char *key, size_t key_bytes) {
    Parcel *parcel = errand_add_item(errand, &(PeerItem){fingerprint_of(errand->version, key, key_bytes)});
    parcel->key =
        (Key){memcpy(errand->next_key, key, key_bytes), (uint32_t)key_bytes, (uint32_t)parcel->item.print.first};
    errand->next_key += key_bytes;
    return parcel;
}

Parcel *errand_add_entry(Errand *errand, Entry *entry) {
    PeerItem item = mirror_describe(errand->cluster, entry);
    Parcel *parcel = errand_add_item(errand, &item);
    parcel->key = entry_key(entry);
    parcel_hold(errand, parcel, entry);
    return parcel;
}

void errand_release(Errand *errand) { errand->released = true; }

void parcel_hold(Errand *errand, Parcel *parcel, Entry *entry) {
    parcel->entry = entry;
    cache_pin(errand->cluster->cache, entry);
    errand->cluster->service->brief_bytes += heap_footprint(entry->value_bytes);
}

void parcel_let_go(Errand *errand, Parcel *parcel) {
    if (!parcel->entry) return;
    errand->cluster->service->brief_bytes -= heap_footprint(parcel->entry->value_bytes);
    cache_unpin(errand->cluster->cache, parcel->entry);
    parcel->entry = NULL;
}

void parcel_ask(Parcel *parcel, const Peer *peer) {
    parcel->rank = (uint16_t)peer->member.rank;
    parcel->asking = true;
}

void parcel_end(Parcel *parcel, ll_store_outcome outcome) {
    parcel->step = NULL;
    parcel->outcome = (uint8_t)outcome;
}

bool parcel_retry(const Errand *errand, Parcel *parcel) {
    return parcel->paused = errand->cluster->now_ns < errand->give_up_ns;
}

void call_send(Call *call, Conversation *conversation) {
    bool keyed = op_is_keyed(call->op);
    FrameHead head = {
        .op = call->op, .count = (uint16_t)call->count, .id = call->id = ++conversation->cluster->last_call_id};
    for (size_t index = 0; index < call->count; index++)
        head.body_bytes += sizeof(PeerItem) + (keyed ? call->parcels[index]->key.bytes : 0);
    mirror_flush(conversation);
    StoreBuffer *output = conversation_begin(conversation, head);
    for (size_t index = 0; index < call->count; index++) {
        Parcel *parcel = call->parcels[index];
        parcel->item.key_bytes = (uint16_t)(keyed ? parcel->key.bytes : 0);
        store_buffer_append(output, &parcel->item, sizeof parcel->item);
        store_buffer_append(output, parcel->key.text, parcel->item.key_bytes);
    }
    conversation->cluster->figures[HOST_REQUESTS]++;
    list_append(&conversation->calls, &call->link);
}

static void tell(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    parcel->asked = false;
    parcel->step->hear(errand, parcel, reply);
}

static void end_call(Call *call) {
    call->errand->calls--;
    call->errand->awake |= !call->errand->calls; /* sooner would make many small frames of the next round */
    list_remove(&call->link);
    free(call);
}

void call_fail(Call *call) {
    for (size_t index = 0; index < call->count; index++) tell(call->errand, call->parcels[index], NULL);
    end_call(call);
}

static void confirm_fetch(Cluster *cluster, Call *call) {
    call->errand->give_up_ns = cluster->now_ns + cluster->patience_ns; /* a long transfer is no fault */
    for (size_t index = 0; index < call->count; index++) {
        Parcel *parcel = call->parcels[index];
        if (parcel->granted) cluster->figures[HOST_RECEIVED_BYTES] += parcel->item.value_bytes;
        tell(call->errand, parcel, &(PeerItem){.code = parcel->outcome});
    }
    end_call(call);
}

bool call_hear(Conversation *conversation, const Frame *reply) {
    Link *link = conversation->calls.next;
    while (link != &conversation->calls && LIST_MEMBER(link, Call, link)->id != reply->head.id) link = link->next;
    if (link == &conversation->calls) return false;
    Call *call = LIST_MEMBER(link, Call, link);
    if (reply->head.op != call->op || (call->op != PEER_CONFIRM && reply->head.count != call->count)) return false;
    if (call->op == PEER_CONFIRM) {
        confirm_fetch(conversation->cluster, call);
        peer_start_fetches(conversation->cluster, conversation->peer);
        return true;
    }
    const char *cursor = reply->body;
    for (size_t index = 0; index < call->count; index++) {
        Parcel *parcel = call->parcels[index];
        PeerItem item;
        frame_next(&cursor, &item);
        if (call->op != PEER_FETCH) {
            tell(call->errand, parcel, &item);
            continue;
        }
        parcel->outcome = item.code; /* until the bytes are confirmed */
        parcel->granted = item.code == CODE_DONE;
        if (parcel->granted) channel_add_payload(&conversation->channel, parcel->entry, false);
    }
    if (call->op != PEER_FETCH) {
        end_call(call);
        return true;
    }
    call->op = PEER_CONFIRM;
    conversation->unconfirmed_id = call->id;
    return true;
}

static void make_call(Errand *errand, Parcel **parcels, size_t count) {
    Call *call = malloc(sizeof *call + count * sizeof *parcels);
    if (!call) {
        while (count--) tell(errand, parcels[count], NULL);
        return;
    }
    *call = (Call){.errand = errand, .op = (*parcels)->step->op, .count = count};
    for (size_t index = 0; index < count; index++) call->parcels[index] = parcels[index];
    errand->calls++;
    Peer *peer = errand->cluster->by_rank[(*parcels)->rank];
    if (call->op != PEER_FETCH) {
        call_send(call, peer->control);
        return;
    }
    list_append(&peer->fetches, &call->link);
    peer_start_fetches(errand->cluster, peer);
}

static int question_of(const Parcel *parcel) { return parcel->rank * PEER_OP_END + (int)parcel->step->op; }

static int compare_questions(const void *left, const void *right) {
    const Parcel *first = *(Parcel *const *)left, *second = *(Parcel *const *)right;
    int order = question_of(first) - question_of(second);
    return order ? order : (first > second) - (first < second);
}

static uint64_t fetched_bytes(const Parcel *parcel) {
    return parcel->step->op == PEER_FETCH ? parcel->item.value_bytes : 0;
}

static void make_calls(Errand *errand, Parcel **asking, size_t count) {
    uint64_t part_bytes = 0;
    for (size_t index = 0; index < count; index++) part_bytes += fetched_bytes(asking[index]) / FETCH_PARTS;
    if (part_bytes < LEAST_FETCH_BYTES) part_bytes = LEAST_FETCH_BYTES;
    if (part_bytes > MOST_FETCH_BYTES) part_bytes = MOST_FETCH_BYTES;
    qsort(asking, count, sizeof *asking, compare_questions);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (uint64_t bytes = 0;
             end < count && question_of(asking[end]) == question_of(asking[first]) && bytes < part_bytes; end++)
            bytes += fetched_bytes(asking[end]);
        make_call(errand, asking + first, end - first);
    }
}

static void advance_parcels(Errand *errand, bool ticks) {
    Parcel **asking = errand->cluster->asking;
    size_t count = 0;
    errand->parcels_ended = true;
    errand->awaited_bytes = 0;
    EACH_PARCEL(parcel, errand) {
        parcel->paused &= !ticks;
        for (const Step *last = NULL; parcel->step && parcel->step != last && !parcel->asked && !parcel->paused;)
            (last = parcel->step)->advance(errand, parcel);
        errand->parcels_ended &= !parcel->step;
        if (!parcel->step || !parcel->asking) continue;
        parcel->asking = false;
        parcel->asked = true;
        asking[count++] = parcel;
    }
    make_calls(errand, asking, count);
}

/* From the back, as a client's holds end, so that a prefix's last block is the first to be evicted. */
static void destroy(Errand *errand) {
    while (errand->count) parcel_let_go(errand, &errand->parcels[--errand->count]);
    list_remove(&errand->link);
    free(errand);
}

bool errands_run(Cluster *cluster, bool ticks) {
    bool worked = false;
    for (Link *link = cluster->errands.next; link != &cluster->errands;) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        if (errand->released && !errand->kind->outlives_owner) errand->finished = true;
        if (!errand->finished && !errand->parcels_ended && (errand->awake || ticks)) {
            if (errand == cluster->loans) cluster->loans = NULL;
            errand->awake = false;
            advance_parcels(errand, ticks);
            worked = true;
        }
        if (!errand->finished && errand->parcels_ended && (!errand->kind->conclude || errand->kind->conclude(errand)))
            errand->finished = cluster->sessions_may_advance = worked = true;
        link = link->next;
        if (errand->finished && errand->released && !errand->calls) destroy(errand);
    }
    return worked;
}

void errands_wake(Cluster *cluster) {
    LIST_EACH(link, &cluster->errands) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        errand->awake |= !errand->calls;
    }
}

void errands_destroy(Cluster *cluster) {
    LIST_EACH(link, &cluster->errands) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        if (errand->kind == &LEND_ERRAND && !errand->finished) errand->kind->conclude(errand);
        destroy(errand);
    }
}
