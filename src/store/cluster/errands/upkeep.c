#include "store/cluster/errands/upkeep.h"

#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"

enum { BATCH_KEYS = 1024, BATCH_BYTES = 32 << 20, SLOTS_A_TURN = 1 << 16, CROWDED_MS = 10000 };

/* A host that is evicting has holes only between one copy and the next, and needs them itself. */
uint64_t upkeep_spare_bytes(Cluster *cluster) {
    if (cluster->cache->evictions != cluster->evictions_seen)
        cluster->crowded_until_ns = cluster->now_ns + CROWDED_MS * MILLISECOND_NS;
    cluster->evictions_seen = cluster->cache->evictions;
    return cluster->draining || cluster->now_ns < cluster->crowded_until_ns ? 0 : cluster->cache->heap.free_bytes;
}

bool upkeep_lend(void *context, Entry *victim) {
    Cluster *cluster = context;
    bool welcome = false;
    EACH_PEER(peer, cluster) {
        welcome = peer_is_up(peer) && peer->member.rank != cluster->self.rank &&
                  peer->figures[HOST_SPARE_BYTES] >= heap_footprint(victim->value_bytes);
        if (welcome) break;
    }
    if (!welcome) return false;
    if (!cluster->loans || cluster->loans->count == BATCH_KEYS) {
        if (!(cluster->loans = errand_start(cluster, &LEND_ERRAND, BATCH_KEYS, 0))) return false;
        errand_release(cluster->loans);
    }
    errand_add_entry(cluster->loans, victim);
    return true;
}

static void order_advance(Errand *errand, Parcel *parcel) {
    for (; parcel->tried < parcel->item.holder_count; parcel->tried++) {
        const Peer *holder = peer_of_rank(errand->cluster, parcel->item.holders[parcel->tried]);
        if (!peer_is_up(holder)) continue;
        parcel_ask(parcel, holder);
        return;
    }
    parcel_end(parcel, LL_STORE_MISSING);
}

static void order_hear(Errand *errand, Parcel *parcel, const PeerItem *reply) {
    errand->cluster->repair.progressed |= !reply || reply->code == CODE_DONE;
    parcel_end(parcel, LL_STORE_DONE);
}

static const Step ORDER_STEP = {order_advance, order_hear, PEER_REPLICATE};
static const ErrandKind REPAIR_ERRAND = {&ORDER_STEP};

/* A sweep goes through a table a batch at a time. Entries move under its cursor, so it goes round until a whole pass
 * has achieved nothing. Says whether it is ready for its next batch. */
static bool resume(struct Sweep *sweep, size_t slot_count) {
    if (sweep->errand && !sweep->errand->finished) return false;
    if (sweep->errand) errand_release(sweep->errand);
    sweep->errand = NULL;
    if (sweep->running && sweep->cursor < slot_count) return true;
    *sweep = (struct Sweep){.running = sweep->wanted || sweep->progressed};
    return sweep->running;
}

static bool batch_is_open(const struct Sweep *sweep, uint64_t bytes, const Cache *cache) {
    return (!sweep->errand || sweep->errand->count < BATCH_KEYS) && bytes < BATCH_BYTES &&
           bytes <= cache->heap.capacity_bytes / 8;
}

/* Only a change of hosts starts a repair. A replica that was evicted would push another value out in its turn. */
static void repair(Cluster *cluster) {
    struct Sweep *sweep = &cluster->repair;
    const Directory *directory = &cluster->directory;
    if (cluster->unsure_since_ns || !resume(sweep, directory->slot_count)) return;
    uint64_t bytes = 0;
    for (size_t end = sweep->cursor + SLOTS_A_TURN;
         sweep->cursor < end && sweep->cursor < directory->slot_count && batch_is_open(sweep, bytes, cluster->cache);
         sweep->cursor++) {
        const PeerItem *item = &directory->slots[sweep->cursor];
        if (!item->holder_count || item->holder_count >= replicas_wanted(item->id) ||
            item->holder_count >= cluster->staying_count)
            continue;
        if (!sweep->errand && !(sweep->errand = errand_start(cluster, &REPAIR_ERRAND, BATCH_KEYS, 0))) return;
        errand_add_item(sweep->errand, item);
        bytes += item->value_bytes;
    }
}

static void drain(Cluster *cluster) {
    struct Sweep *sweep = &cluster->drain;
    const Table *table = &cluster->cache->stored;
    const Peer *self = cluster->by_rank[cluster->self.rank];
    if (!self || !self->member.draining) return;
    if (sweep->errand && sweep->errand->finished)
        EACH_PARCEL(parcel, sweep->errand) sweep->progressed |= parcel->entry->state != ENTRY_STORED;
    if (!resume(sweep, table->mask + 1)) {
        cluster->service->stopping |= !sweep->running;
        return;
    }
    uint64_t bytes = 0;
    for (; sweep->cursor <= table->mask && batch_is_open(sweep, bytes, cluster->cache); sweep->cursor++) {
        Entry *entry = table->slots[sweep->cursor].entry;
        if (!entry) continue;
        if (!sweep->errand && !(sweep->errand = errand_start(cluster, &DRAIN_ERRAND, BATCH_KEYS, 0))) return;
        errand_add_entry(sweep->errand, entry);
        bytes += entry->value_bytes;
    }
}

void upkeep_run(Cluster *cluster) {
    if (!cluster_caught_up(cluster)) return;
    repair(cluster);
    if (cluster->draining) drain(cluster);
}
