#include "store/cluster/tasks/maintenance.h"

#include "store/cluster/directory/view.h"
#include "store/cluster/tasks/task.h"

enum { BATCH_KEYS = 1024, BATCH_BYTES = 32 << 20, SLOTS_A_TURN = 1 << 16, CROWDED_MS = 10000 };

/* A host that is evicting has holes only between one copy and the next, and needs them itself. */
uint64_t maintenance_spare_bytes(Cluster *cluster) {
    if (cluster->cache->evictions != cluster->evictions_seen)
        cluster->crowded_until_ns = cluster->now_ns + CROWDED_MS * MILLISECOND_NS;
    cluster->evictions_seen = cluster->cache->evictions;
    return cluster->draining || cluster->now_ns < cluster->crowded_until_ns ? 0 : cluster->cache->heap.free_bytes;
}

bool maintenance_lend(void *context, Entry *victim) {
    Cluster *cluster = context;
    bool welcome = false;
    EACH_PEER(peer, cluster) {
        welcome = peer_is_up(peer) && peer->member.rank != cluster->self.rank &&
                  peer->stats[HOST_SPARE_BYTES] >= heap_footprint(victim->value_bytes);
        if (welcome) break;
    }
    if (!welcome) return false;
    if (!cluster->loans || cluster->loans->count == BATCH_KEYS) {
        if (!(cluster->loans = task_start(cluster, &LEND_TASK, BATCH_KEYS, 0))) return false;
        task_release(cluster->loans);
    }
    task_add_entry(cluster->loans, victim);
    return true;
}

static void order_advance(Task *task, Subtask *subtask) {
    for (; subtask->tried < subtask->item.holder_count; subtask->tried++) {
        const Peer *holder = peer_of_rank(task->cluster, subtask->item.holders[subtask->tried]);
        if (!peer_is_up(holder)) continue;
        subtask_ask(subtask, holder);
        return;
    }
    subtask_end(subtask, LL_STORE_MISSING);
}

static void order_on_reply(Task *task, Subtask *subtask, const PeerItem *reply) {
    task->cluster->repair.progressed |= !reply || reply->code == CODE_DONE;
    subtask_end(subtask, LL_STORE_DONE);
}

static const Step ORDER_STEP = {order_advance, order_on_reply, PEER_REPLICATE};
static const TaskKind REPAIR_TASK = {&ORDER_STEP};

/* A sweep goes through a table a batch at a time. Entries move under its cursor, so it goes round until a whole pass
 * has achieved nothing. Says whether it is ready for its next batch. */
static bool resume(struct Sweep *sweep, size_t slot_count) {
    if (sweep->task && !sweep->task->finished) return false;
    if (sweep->task) task_release(sweep->task);
    sweep->task = NULL;
    if (sweep->running && sweep->cursor < slot_count) return true;
    *sweep = (struct Sweep){.running = sweep->wanted || sweep->progressed};
    return sweep->running;
}

static bool batch_is_open(const struct Sweep *sweep, uint64_t bytes, const Cache *cache) {
    return (!sweep->task || sweep->task->count < BATCH_KEYS) && bytes < BATCH_BYTES &&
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
        if (!sweep->task && !(sweep->task = task_start(cluster, &REPAIR_TASK, BATCH_KEYS, 0))) return;
        task_add_item(sweep->task, item);
        bytes += item->value_bytes;
    }
}

static void drain(Cluster *cluster) {
    struct Sweep *sweep = &cluster->drain;
    const Table *table = &cluster->cache->stored;
    const Peer *self = cluster->by_rank[cluster->self.rank];
    if (!self || !self->member.draining) return;
    if (sweep->task && sweep->task->finished)
        EACH_SUBTASK(subtask, sweep->task) sweep->progressed |= subtask->entry->state != ENTRY_STORED;
    if (!resume(sweep, table->mask + 1)) {
        cluster->service->stopping |= !sweep->running;
        return;
    }
    uint64_t bytes = 0;
    for (; sweep->cursor <= table->mask && batch_is_open(sweep, bytes, cluster->cache); sweep->cursor++) {
        Entry *entry = table->slots[sweep->cursor].entry;
        if (!entry) continue;
        if (!sweep->task && !(sweep->task = task_start(cluster, &DRAIN_TASK, BATCH_KEYS, 0))) return;
        task_add_entry(sweep->task, entry);
        bytes += entry->value_bytes;
    }
}

void maintenance_run(Cluster *cluster) {
    if (!cluster_caught_up(cluster)) return;
    repair(cluster);
    if (cluster->draining) drain(cluster);
}
