#include "store/cluster/directory/updates.h"

#include "store/cluster/directory/view.h"
#include "store/cluster/peers/connection.h"

enum { RANK_BITS = 12, REPLICA_BITS = 3, ID_TICK_NS = 16000, UPDATES_PER_FRAME = 4096 };
#define FIRST_ID_TICK (FIRST_CLUSTER_GENERATION >> (RANK_BITS + REPLICA_BITS))
_Static_assert(1 << RANK_BITS == MAX_HOSTS && 1 << REPLICA_BITS == LL_STORE_MAX_REPLICAS, "they share an id's bits");

/* An id is kept as the entry's generation, and so goes to disk with it. The clock keeps ids apart from one run to the
 * next. Nothing goes wrong if it is wrong. */
uint64_t new_value_id(Cluster *cluster, unsigned replicas) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t tick = FIRST_ID_TICK + ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) / ID_TICK_NS;
    cluster->last_id_tick = tick > cluster->last_id_tick ? tick : cluster->last_id_tick + 1;
    return (cluster->last_id_tick << RANK_BITS | cluster->self.rank) << REPLICA_BITS | (replicas - 1);
}

bool is_value_id(uint64_t generation) { return generation >= FIRST_CLUSTER_GENERATION; }

/* A value that was put outside any cluster has a small generation, which another host's may equal. */
uint64_t value_id_of(const Cluster *cluster, const Entry *entry) {
    if (is_value_id(entry->generation)) return entry->generation;
    return (cluster->id_salt + entry->generation) << REPLICA_BITS | UINT64_C(1) << 63;
}

static Fingerprint entry_fingerprint(const Entry *entry) { return fingerprint_of(entry->key, entry->key_bytes); }

PeerItem describe_entry(const Cluster *cluster, const Entry *entry) {
    return (PeerItem){entry_fingerprint(entry), value_id_of(cluster, entry), entry->value_bytes, entry->address};
}

Entry *find_by_fingerprint(const Table *table, Fingerprint fingerprint) {
    size_t probes = 0;
    for (Entry *entry; (entry = table_next_with_hash(table, (uint32_t)fingerprint.first, &probes));)
        if (same_fingerprint(fingerprint, entry_fingerprint(entry))) return entry;
    return NULL;
}

static void send_updates(PeerConnection *connection) {
    StoreBuffer *updates = &connection->updates;
    StoreBuffer *output =
        connection_begin(connection, (FrameHead){(uint32_t)updates->bytes, PEER_UPDATE,
                                                 .count = (uint16_t)(updates->bytes / sizeof(PeerItem))});
    store_buffer_append(output, updates->data, updates->bytes);
    output->failed |= updates->failed;
    store_buffer_clear(updates);
}

void updates_flush(PeerConnection *connection) {
    if (connection->updates.bytes || connection->updates.failed) send_updates(connection);
}

static void add_update(const Peer *owner, const Entry *entry, PeerCode code) {
    PeerConnection *connection = owner->control;
    PeerItem item = describe_entry(connection->cluster, entry);
    item.code = code;
    store_buffer_append(&connection->updates, &item, sizeof item);
    connection_wake(connection);
    if (connection->updates.bytes == UPDATES_PER_FRAME * sizeof item) send_updates(connection);
}

void updates_withdraw(void *context, const Entry *entry) {
    const Cluster *cluster = context;
    const Peer *owner = peer_of_rank(cluster, cluster->announced_owners[partition_of(entry->hash)]);
    if (!cluster->updates_muted && peer_is_up(owner)) add_update(owner, entry, CODE_MISSING);
}

/* The slots hold the hashes, so an entry that has not moved is not even read. */
static void announce_moved(Cluster *cluster) {
    const Table *table = &cluster->cache->stored;
    for (const TableSlot *slot = table->slots; table->count && slot <= table->slots + table->mask; slot++) {
        if (!slot->entry) continue;
        const Peer *old = peer_of_rank(cluster, cluster->announced_owners[partition_of(slot->hash)]);
        const Peer *owner = peer_of_rank(cluster, cluster->owners[partition_of(slot->hash)]);
        cluster->stats[HOST_MOVED_KEYS] += old != owner;
        if (old != owner && peer_is_up(old)) add_update(old, slot->entry, CODE_MISSING);
        if (peer_is_up(owner) && (old != owner || !owner->control->synced)) add_update(owner, slot->entry, CODE_DONE);
    }
}

void updates_refresh(Cluster *cluster) {
    if (!cluster->updates_stale) return;
    cluster->updates_stale = false;
    announce_moved(cluster);
    memcpy(cluster->announced_owners, cluster->owners, sizeof cluster->owners);
    EACH_PEER(peer, cluster) {
        if (!peer_is_up(peer) || peer->control->in_step) continue;
        peer->control->in_step = peer->control->synced = true;
        send_updates(peer->control);
    }
}

void updates_handle_reply(Cluster *cluster, const Frame *reply) {
    const char *cursor = reply->body;
    for (unsigned index = 0; index < reply->head.count; index++) {
        PeerItem verdict;
        frame_next(&cursor, &verdict);
        Entry *entry =
            verdict.code == CODE_LOST ? find_by_fingerprint(&cluster->cache->stored, verdict.fingerprint) : NULL;
        if (!entry || value_id_of(cluster, entry) != verdict.id) continue;
        cluster->stats[HOST_CONFLICTS]++;
        cache_remove(cluster->cache, entry);
    }
}
