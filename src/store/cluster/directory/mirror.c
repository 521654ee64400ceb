#include "store/cluster/directory/mirror.h"

#include "store/cluster/directory/view.h"
#include "store/cluster/peers/conversation.h"

enum { RANK_BITS = 12, REPLICA_BITS = 3, ID_TICK_NS = 16000, UPDATES_PER_FRAME = 4096 };
#define FIRST_ID_TICK (FIRST_CLUSTER_GENERATION >> (RANK_BITS + REPLICA_BITS))
_Static_assert(1 << RANK_BITS == MAX_HOSTS && 1 << REPLICA_BITS == LL_STORE_MAX_REPLICAS, "they share an id's bits");

/* An id is kept as the entry's generation, and so goes to disk with it. The clock keeps ids apart from one run to the
 * next. Nothing goes wrong if it is wrong. */
uint64_t mirror_new_id(Cluster *cluster, unsigned replicas) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t tick = FIRST_ID_TICK + ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) / ID_TICK_NS;
    cluster->last_id_tick = tick > cluster->last_id_tick ? tick : cluster->last_id_tick + 1;
    return (cluster->last_id_tick << RANK_BITS | cluster->self.rank) << REPLICA_BITS | (replicas - 1);
}

bool mirror_is_id(uint64_t generation) { return generation >= FIRST_CLUSTER_GENERATION; }

/* A value that was put outside any cluster has a small generation, which another host's may equal. */
uint64_t mirror_id_of(const Cluster *cluster, const Entry *entry) {
    if (mirror_is_id(entry->generation)) return entry->generation;
    return (cluster->id_salt + entry->generation) << REPLICA_BITS | UINT64_C(1) << 63;
}

static Fingerprint print_of(const Cluster *cluster, const Entry *entry) {
    return fingerprint_of(cluster->version, entry->key, entry->key_bytes);
}

PeerItem mirror_describe(const Cluster *cluster, const Entry *entry) {
    return (PeerItem){print_of(cluster, entry), mirror_id_of(cluster, entry), entry->value_bytes, entry->address};
}

Entry *mirror_find(const Cluster *cluster, const Table *table, Fingerprint print) {
    size_t probes = 0;
    for (Entry *entry; (entry = table_next_with_hash(table, (uint32_t)print.first, &probes));)
        if (same_fingerprint(print, print_of(cluster, entry))) return entry;
    return NULL;
}

static void send_updates(Conversation *conversation) {
    StoreBuffer *updates = &conversation->updates;
    StoreBuffer *output =
        conversation_begin(conversation, (FrameHead){(uint32_t)updates->bytes, PEER_UPDATE,
                                                     .count = (uint16_t)(updates->bytes / sizeof(PeerItem))});
    store_buffer_append(output, updates->data, updates->bytes);
    output->failed |= updates->failed;
    store_buffer_clear(updates);
}

void mirror_flush(Conversation *conversation) {
    if (conversation->updates.bytes || conversation->updates.failed) send_updates(conversation);
}

static void add_update(const Peer *owner, const Entry *entry, PeerCode code) {
    Conversation *conversation = owner->control;
    PeerItem item = mirror_describe(conversation->cluster, entry);
    item.code = code;
    store_buffer_append(&conversation->updates, &item, sizeof item);
    conversation_wake(conversation);
    if (conversation->updates.bytes == UPDATES_PER_FRAME * sizeof item) send_updates(conversation);
}

void mirror_withdraw(void *context, const Entry *entry) {
    const Cluster *cluster = context;
    const Peer *owner = peer_of_rank(cluster, cluster->announced_owners[partition_of(entry->hash)]);
    if (!cluster->mirror_muted && peer_is_up(owner)) add_update(owner, entry, CODE_MISSING);
}

/* The slots hold the hashes, so an entry that has not moved is not even read. */
static void announce_moved(Cluster *cluster) {
    const Table *table = &cluster->cache->stored;
    for (const TableSlot *slot = table->slots; table->count && slot <= table->slots + table->mask; slot++) {
        if (!slot->entry) continue;
        const Peer *old = peer_of_rank(cluster, cluster->announced_owners[partition_of(slot->hash)]);
        const Peer *owner = peer_of_rank(cluster, cluster->owners[partition_of(slot->hash)]);
        cluster->figures[HOST_MOVED_KEYS] += old != owner;
        if (old != owner && peer_is_up(old)) add_update(old, slot->entry, CODE_MISSING);
        if (peer_is_up(owner) && (old != owner || !owner->control->mirrored)) add_update(owner, slot->entry, CODE_DONE);
    }
}

void mirror_refresh(Cluster *cluster) {
    if (!cluster->mirror_stale) return;
    cluster->mirror_stale = false;
    announce_moved(cluster);
    memcpy(cluster->announced_owners, cluster->owners, sizeof cluster->owners);
    EACH_PEER(peer, cluster) {
        if (!peer_is_up(peer) || peer->control->in_step) continue;
        peer->control->in_step = peer->control->mirrored = true;
        send_updates(peer->control);
    }
}

void mirror_hear_verdicts(Cluster *cluster, const Frame *reply) {
    const char *cursor = reply->body;
    for (unsigned index = 0; index < reply->head.count; index++) {
        PeerItem verdict;
        frame_next(&cursor, &verdict);
        Entry *entry = verdict.code == CODE_LOST ? mirror_find(cluster, &cluster->cache->stored, verdict.print) : NULL;
        if (!entry || mirror_id_of(cluster, entry) != verdict.id) continue;
        cluster->figures[HOST_CONFLICTS]++;
        cache_remove(cluster->cache, entry);
    }
}
