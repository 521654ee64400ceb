/* Tells a value's owner in the directory that this host holds it, which settles a race between puts and shows who else
 * does. Then has other hosts adopt it until there are enough copies. */
#include "store/cluster/directory/mirror.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/peers/answers.h"

static const Step COPY_STEP;

static void after_announcing(Errand *errand, Parcel *parcel) {
    parcel->tried = 0;
    if (errand->kind == &ADOPT_ERRAND)
        parcel_end(parcel, LL_STORE_DONE);
    else
        parcel->step = &COPY_STEP;
}

/* A put whose value has been removed meanwhile is done, as on one host. */
static bool end_if_gone(const Errand *errand, Parcel *parcel) {
    if (parcel->entry->state == ENTRY_STORED) return false;
    parcel_end(parcel, errand->kind == &PUT_ERRAND ? LL_STORE_DONE : LL_STORE_MISSING);
    return true;
}

/* An owner that cannot be told now is told when its connection is made again. */
static void announce_advance(Errand *errand, Parcel *parcel) {
    if (end_if_gone(errand, parcel)) return;
    const Peer *owner = owner_of(errand->cluster, parcel->item.print);
    parcel->item.code = CODE_DONE;
    if (peer_is_up(owner))
        parcel_ask(parcel, owner);
    else if (errand->kind == &LEND_ERRAND)
        parcel_end(parcel, LL_STORE_FULL);
    else if (peer_is_lost(errand->cluster, owner) || !parcel_retry(errand, parcel))
        after_announcing(errand, parcel);
}

static void announce_hear(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    if (!reply) return;
    if (reply->code != CODE_DONE) {
        bool removed_put = reply->code != CODE_LOST && errand->kind == &PUT_ERRAND;
        parcel_end(parcel, removed_put ? LL_STORE_DONE : LL_STORE_DUPLICATE);
        return;
    }
    parcel->item.holder_count = reply->holder_count;
    memcpy(parcel->item.holders, reply->holders, sizeof reply->holders);
    after_announcing(errand, parcel);
}

static bool is_candidate(const Cluster *cluster, const Parcel *parcel, const Peer *peer) {
    return peer && !peer->member.draining && peer->member.rank != cluster->self.rank &&
           !item_has_holder(&parcel->item, peer->member.rank);
}

static Peer *next_preferred(const Errand *errand, Parcel *parcel) {
    for (unsigned index = 0; index < errand->placement.host_count; index++) {
        Peer *peer = peer_of_rank(errand->cluster, errand->placement.hosts[index]);
        if (parcel->tried >> index & 1 || !is_candidate(errand->cluster, parcel, peer) || !peer_is_up(peer)) continue;
        parcel->tried |= 1U << index;
        return peer;
    }
    return NULL;
}

/* Every holder goes through the hosts in one order, so two that copy a value at once choose the same. Null at the end
 * of the order, which then starts again. */
static Peer *next_in_order(const Errand *errand, Parcel *parcel) {
    uint64_t spare_bytes = errand->kind == &LEND_ERRAND ? heap_footprint(parcel->item.value_bytes) : 0, best_score = 0;
    Peer *best = NULL;
    EACH_PEER(peer, errand->cluster) {
        if (!is_candidate(errand->cluster, parcel, peer) || !peer_is_up(peer)) continue;
        uint64_t score = rendezvous_score(parcel->item.id, peer->member.rank);
        if (score >= parcel->number || score < best_score || peer->figures[HOST_SPARE_BYTES] < spare_bytes) continue;
        best = peer;
        best_score = score;
    }
    parcel->number = best ? best_score : UINT64_MAX;
    if (best) best->figures[HOST_SPARE_BYTES] -= spare_bytes;
    return best;
}

/* A host that was busy, or out of reach, or not yet a member when its turn came, is worth another round. */
static bool all_have_refused(Cluster *cluster, const Parcel *parcel) {
    unsigned candidates = 0;
    EACH_PEER(peer, cluster) candidates += is_candidate(cluster, parcel, peer) && !peer_is_lost(cluster, peer);
    return parcel->refusals >= candidates;
}

static bool stays_here(const Errand *errand) {
    const ll_store_placement *placement = &errand->placement;
    if (errand->kind == &LEND_ERRAND || errand->cluster->draining) return false;
    for (unsigned index = 0; index < placement->host_count; index++)
        if (placement->hosts[index] == errand->cluster->self.rank) return true;
    return !placement->host_count || placement->host_count < placement->replicas;
}

static unsigned count_other_copies(const Cluster *cluster, const PeerItem *item, bool only_reachable) {
    unsigned count = 0;
    for (unsigned index = 0; index < item->holder_count; index++) {
        const Peer *holder = peer_of_rank(cluster, item->holders[index]);
        count += holder && holder->member.rank != cluster->self.rank && !holder->member.draining &&
                 (!only_reachable || peer_is_up(holder));
    }
    return count;
}

static void copy_advance(Errand *errand, Parcel *parcel) {
    if (end_if_gone(errand, parcel)) return;
    Cluster *cluster = errand->cluster;
    bool stays = stays_here(errand), lends = errand->kind == &LEND_ERRAND;
    unsigned others = count_other_copies(cluster, &parcel->item, !stays), wanted = replicas_wanted(parcel->item.id);
    unsigned hosts = cluster->staying_count - (parcel->abstentions < cluster->staying_count ? parcel->abstentions : 0);
    if (wanted > hosts) wanted = hosts;
    bool enough = others + stays >= wanted || (lends && parcel->copies);
    const Peer *target = enough || parcel->item.holder_count == MAX_HOLDERS ? NULL : next_preferred(errand, parcel);
    if (!target && !enough && parcel->item.holder_count < MAX_HOLDERS) target = next_in_order(errand, parcel);
    if (target) {
        parcel->item.code = lends ? CODE_LOAN : CODE_DONE;
        parcel_ask(parcel, target);
    } else if (lends || enough || all_have_refused(cluster, parcel) || !parcel_retry(errand, parcel)) {
        bool leaves = !stays && others && (enough || !lends);
        if (leaves) cache_remove(cluster->cache, parcel->entry);
        /* If the hosts asked for would not take it, the copy here counts after all. */
        parcel_end(parcel, enough || others + !leaves >= wanted ? LL_STORE_DONE : LL_STORE_FULL);
    } else {
        parcel->refusals = parcel->abstentions = parcel->tried = 0;
    }
}

static void copy_hear(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    Cluster *cluster = errand->cluster;
    Peer *target = peer_of_rank(cluster, parcel->rank);
    if (reply && reply->code == CODE_DONE) {
        parcel->item.holders[parcel->item.holder_count++] = parcel->rank;
        parcel->copies++;
        cluster->figures[HOST_REBUILT] += errand->kind == &REPLICATE_ERRAND;
        cluster->figures[HOST_LENT] += errand->kind == &LEND_ERRAND;
    } else if (errand->kind == &LEND_ERRAND && target) {
        target->figures[HOST_SPARE_BYTES] = 0;
    } else if (reply && reply->code != CODE_UNSURE && parcel->number != UINT64_MAX) {
        parcel->refusals++; /* a preferred host counts when its turn in the order comes */
        parcel->abstentions += reply->code == CODE_LOST;
    }
}

static void replicate_advance(Errand *errand, Parcel *parcel) {
    Entry *entry = mirror_find(errand->cluster, &errand->cluster->cache->stored, parcel->item.print);
    if (!entry) {
        parcel_end(parcel, LL_STORE_MISSING);
        return;
    }
    parcel->item = mirror_describe(errand->cluster, entry);
    parcel->key = entry_key(entry);
    parcel_hold(errand, parcel, entry);
    parcel->step = &ANNOUNCE_STEP;
}

static bool answer_replication(Errand *errand) {
    EACH_PARCEL(parcel, errand) parcel->outcome = parcel->copies ? LL_STORE_DONE : LL_STORE_MISSING;
    return answer_errand(errand);
}

static bool end_loans(Errand *errand) {
    EACH_PARCEL(parcel, errand) {
        Entry *entry = parcel->entry;
        parcel_let_go(errand, parcel);
        cache_end_loan(errand->cluster->cache, entry);
    }
    errands_wake(errand->cluster);
    return true;
}

const Step ANNOUNCE_STEP = {announce_advance, announce_hear, PEER_UPDATE};
static const Step COPY_STEP = {copy_advance, copy_hear, PEER_ADOPT}, REPLICATE_STEP = {replicate_advance};

const ErrandKind PUT_ERRAND = {&ANNOUNCE_STEP, .outlives_owner = true}, DRAIN_ERRAND = {&ANNOUNCE_STEP},
                 REPLICATE_ERRAND = {&REPLICATE_STEP, .outlives_owner = true, answer_replication},
                 LEND_ERRAND = {&ANNOUNCE_STEP, .outlives_owner = true, end_loans};
