/* Values move in one way only: the host that wants one makes room for it, and fetches it. */
#include "store/cluster/directory/mirror.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/errands/upkeep.h"
#include "store/cluster/peers/answers.h"

enum { MOST_ROUNDS = 4 }; /* of a get whose holders have just let the value go */

static const Step ROOM_STEP, FETCH_STEP, ADOPT_STEP;

static void lookup_advance(Errand *errand, Parcel *parcel) {
    const Peer *owner = owner_of(errand->cluster, parcel->item.print);
    if (peer_is_up(owner))
        parcel_ask(parcel, owner);
    else if (peer_is_lost(errand->cluster, owner) || !parcel_retry(errand, parcel))
        parcel_end(parcel, LL_STORE_MISSING);
}

static void lookup_hear(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    if ((!reply || reply->code == CODE_UNSURE) && parcel_retry(errand, parcel)) return;
    if (!reply || reply->code != CODE_DONE || !same_fingerprint(reply->print, parcel->item.print)) {
        parcel_end(parcel, LL_STORE_MISSING);
        return;
    }
    parcel->item = *reply;
    errand->found_bytes += reply->value_bytes;
    if (errand->kind != &GET_ERRAND)
        parcel_end(parcel, LL_STORE_DONE);
    else if (parcel->number != STORE_ANY_SIZE && parcel->number != reply->value_bytes)
        parcel_end(parcel, LL_STORE_WRONG_SIZE);
    else
        parcel->step = &ROOM_STEP;
}

/* An adopted value is reserved under its key from before the fetch, so that a removal meanwhile ends it. A get's copy
 * is under no key, and goes with its last hold: no host has a copy that the directory does not know of. */
static void room_advance(Errand *errand, Parcel *parcel) {
    Cache *cache = errand->cluster->cache;
    const Service *service = errand->cluster->service;
    parcel_let_go(errand, parcel);
    if (errand->kind == &ADOPT_ERRAND && parcel->item.address & DONATED_ADDRESS_BIT && service->ends_with_donors &&
        !service->donor_count) {
        parcel_end(parcel, LL_STORE_NOT_HELD); /* no donor's exit would ever end it here */
        return;
    }
    Entry *entry = NULL;
    Room room = cache_reserve(cache, parcel->key, parcel->item.value_bytes, errand->awaited_bytes, &entry);
    if (room == ROOM_COMING) errand->awaited_bytes += heap_footprint(parcel->item.value_bytes);
    if (room == ROOM_NONE) parcel_end(parcel, LL_STORE_FULL);
    if (room != ROOM_FOUND) return;
    parcel_hold(errand, parcel, entry);
    cache_unpin(cache, entry);
    entry->address = parcel->item.address;
    if (errand->kind == &GET_ERRAND) cache_remove(cache, entry);
    parcel->item.code = errand->kind == &GET_ERRAND ? CODE_READ : CODE_DONE;
    parcel->tried = 0; /* an adoption comes here again if a rival put, which then lost, got ahead of its first fetch */
    parcel->step = &FETCH_STEP;
}

static void fetch_advance(Errand *errand, Parcel *parcel) {
    const Cluster *cluster = errand->cluster;
    const PeerItem *item = &parcel->item;
    bool hopeful = false;
    for (unsigned turn = 0; turn < item->holder_count; turn++) {
        unsigned index = (cluster->self.rank + turn) % item->holder_count; /* readers share out the replicas */
        const Peer *holder = peer_of_rank(cluster, item->holders[index]);
        if (parcel->tried >> index & 1 || item->holders[index] == cluster->self.rank) continue;
        hopeful |= !peer_is_lost(cluster, holder);
        if (!peer_is_up(holder)) continue;
        parcel->tried |= 1U << index;
        parcel_ask(parcel, holder);
        return;
    }
    parcel_let_go(errand, parcel);
    if (errand->kind == &ADOPT_ERRAND) { /* its sender tries again, as when our connection to it is still being made */
        parcel_end(parcel, hopeful || parcel->rounds ? (ll_store_outcome)STORE_BUSY : LL_STORE_MISSING);
    } else if (!table_find(&cluster->cache->stored, parcel->key) && (hopeful || ++parcel->rounds < MOST_ROUNDS) &&
               parcel_retry(errand, parcel)) {
        parcel->step = &LOOKUP_STEP;
        parcel->paused = hopeful || parcel->rounds != 1;
    } else {
        parcel_end(parcel, LL_STORE_MISSING);
    }
}

static void fetch_hear(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    if (!reply || reply->code == CODE_UNSURE) parcel->rounds = 1; /* the value may well be there still */
    if (!reply || reply->code != CODE_DONE) return;
    if (errand->kind == &GET_ERRAND) {
        parcel_end(parcel, LL_STORE_DONE);
        errand->arrived_bytes += parcel->item.value_bytes;
        errand->cluster->sessions_may_advance = true;
        return;
    }
    ll_store_outcome outcome = cache_commit(errand->cluster->cache, parcel->entry);
    if (parcel->entry->state == ENTRY_STORED) {
        parcel->entry->generation = parcel->item.id;
        parcel->step = &ANNOUNCE_STEP;
    } else if (outcome == LL_STORE_DUPLICATE) {
        parcel_let_go(errand, parcel);
        parcel->step = &ADOPT_STEP;
    } else {
        parcel_end(parcel, LL_STORE_MISSING);
    }
}

static void adopt_advance(Errand *errand, Parcel *parcel) {
    Cluster *cluster = errand->cluster;
    Entry *own = table_find(&cluster->cache->stored, parcel->key);
    bool is_loan = parcel->item.code == CODE_LOAN;
    if (cluster->draining || (own && mirror_id_of(cluster, own) != parcel->item.id) ||
        (is_loan && !own && upkeep_spare_bytes(cluster) < heap_footprint(parcel->item.value_bytes))) {
        parcel_end(parcel, LL_STORE_FULL);
    } else if (own) {
        parcel_hold(errand, parcel, own);
        parcel->step = &ANNOUNCE_STEP;
    } else {
        parcel->step = &ROOM_STEP;
    }
}

/* A load for a peer makes no loan. The borrower's fetch could be queued behind the very fetch that waits for it. */
static Room load_for_peer(Errand *errand, Entry *entry) {
    Cache *cache = errand->cluster->cache;
    cache->lend = NULL;
    Room room = cache_load(cache, entry, errand->awaited_bytes);
    cache->lend = upkeep_lend;
    if (room == ROOM_COMING) errand->awaited_bytes += heap_footprint(entry->value_bytes);
    return room == ROOM_COMING && !cache->disk->workers.in_flight ? ROOM_NONE : room;
}

static void send_advance(Errand *errand, Parcel *parcel) {
    Cache *cache = errand->cluster->cache;
    if (!parcel->entry) {
        Entry *entry = table_find(&cache->stored, parcel->key);
        if (!entry || mirror_id_of(errand->cluster, entry) != parcel->item.id ||
            entry->value_bytes != parcel->item.value_bytes) {
            parcel_end(parcel, LL_STORE_MISSING);
            return;
        }
        Room room = entry_in_memory(entry) ? ROOM_FOUND : load_for_peer(errand, entry);
        if (room == ROOM_NONE) parcel_end(parcel, (ll_store_outcome)STORE_BUSY);
        if (room != ROOM_FOUND) return;
        parcel_hold(errand, parcel, entry);
        if (parcel->item.code == CODE_READ) cache_touch(cache, entry, true);
    }
    if (!parcel->entry->loading) parcel_end(parcel, parcel->entry->unreadable ? LL_STORE_MISSING : LL_STORE_DONE);
}

static bool send_values(Errand *errand) {
    answer_errand(errand);
    EACH_PARCEL(parcel, errand) {
        if (parcel->outcome != LL_STORE_DONE) continue;
        channel_add_payload(&errand->asker->channel, parcel->entry, true);
        errand->cluster->figures[HOST_SENT_BYTES] += parcel->entry->value_bytes;
    }
    return true;
}

const Step LOOKUP_STEP = {lookup_advance, lookup_hear, PEER_LOOKUP};
static const Step ROOM_STEP = {room_advance}, FETCH_STEP = {fetch_advance, fetch_hear, PEER_FETCH},
                  ADOPT_STEP = {adopt_advance}, SEND_STEP = {send_advance};

const ErrandKind LOOKUP_ERRAND = {&LOOKUP_STEP}, GET_ERRAND = {&LOOKUP_STEP},
                 ADOPT_ERRAND = {&ADOPT_STEP, .outlives_owner = true, answer_errand},
                 SEND_ERRAND = {&SEND_STEP, .conclude = send_values};
