#include "store/cluster/directory/view.h"

#include <stdlib.h>

#include "store/cluster/directory/updates.h"
#include "store/cluster/peers/peers.h"

uint64_t rendezvous_score(uint64_t subject, unsigned rank) {
    uint64_t bits = subject * 0x9e3779b97f4a7c15U + (rank + UINT64_C(1)) * 0xd1b54a32d192ed03U;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

static void drop_peer(Cluster *cluster, Peer *peer) {
    peer_reset(cluster, peer);
    cluster->by_rank[peer->member.rank] = NULL;
    unsigned index = 0;
    while (cluster->peers[index] != peer) index++;
    memmove(&cluster->peers[index], &cluster->peers[index + 1], (--cluster->peer_count - index) * sizeof(Peer *));
    free(peer);
}

static Peer *add_peer(Cluster *cluster, unsigned rank) {
    Peer *peer = cluster->by_rank[rank] = calloc(1, sizeof *peer);
    if (!peer) { /* a remove would not wait for a member that it does not know of */
        note_trouble(cluster->trouble, "out of memory");
        cluster->failed = cluster->service->stopping = true;
        return NULL;
    }
    peer->down_since_ns = cluster->now_ns;
    list_init(&peer->fetches);
    unsigned index = cluster->peer_count++;
    for (; index && cluster->peers[index - 1]->member.rank > rank; index--)
        cluster->peers[index] = cluster->peers[index - 1];
    return cluster->peers[index] = peer;
}

void view_update(Cluster *cluster, const Member *member) {
    Peer *peer = cluster->by_rank[member->rank];
    if (peer && peer->member.incarnation == member->incarnation && peer->member.draining == member->draining) return;
    cluster->view_changed = true;
    if (peer && peer->member.incarnation != member->incarnation) {
        drop_peer(cluster, peer);
        peer = NULL;
    }
    if (!member->incarnation || (!peer && !(peer = add_peer(cluster, member->rank)))) return;
    peer->member = *member;
    peer->changed = true;
}

void view_replace(Cluster *cluster, const Member *members, size_t count) {
    bool listed[MAX_HOSTS] = {0};
    for (const Member *member = members; count--; member++) {
        listed[member->rank] = true;
        view_update(cluster, member);
    }
    for (unsigned rank = 0; rank < MAX_HOSTS; rank++)
        if (!listed[rank] && cluster->by_rank[rank]) view_update(cluster, &(Member){rank});
}

/* A host that is draining owns a partition only if all are. */
static uint64_t claim_of(const Peer *peer, unsigned partition) {
    return rendezvous_score(partition, peer->member.rank) >> 1 | (uint64_t)!peer->member.draining << 63;
}

/* An owner that has not changed can lose its partition only to a member that has. */
static void choose_owners(Cluster *cluster, Peer *const *changed, unsigned changed_count) {
    for (unsigned partition = 0; partition < PARTITIONS; partition++) {
        const Peer *best = peer_of_rank(cluster, cluster->owners[partition]);
        bool open = !best || best->changed;
        Peer *const *rivals = open ? cluster->peers : changed;
        uint64_t best_claim = best ? claim_of(best, partition) : 0;
        for (unsigned index = open ? cluster->peer_count : changed_count; index-- > 0;) {
            uint64_t claim = claim_of(rivals[index], partition);
            if (claim < best_claim) continue;
            best = rivals[index];
            best_claim = claim;
        }
        cluster->owners[partition] = (uint16_t)(best ? best->member.rank : NO_HOST);
    }
}

void view_settle(Cluster *cluster) {
    if (!cluster->view_changed) return;
    cluster->view_changed = false;
    Peer *changed[MAX_HOSTS];
    unsigned changed_count = 0;
    cluster->view = 1;
    cluster->staying_count = 0;
    EACH_PEER(peer, cluster) {
        if (peer->changed) changed[changed_count++] = peer;
        cluster->view += 2 * rendezvous_score(2 * peer->member.incarnation + peer->member.draining, peer->member.rank);
        cluster->staying_count += !peer->member.draining;
        if (!peer->control) continue;
        updates_flush(peer->control);
        peer->control->in_step = false;
    }
    choose_owners(cluster, changed, changed_count);
    EACH_PEER(peer, cluster) peer->changed = false;
    cluster->updates_stale = cluster->repair.wanted = true;
    cluster->unsure_since_ns = cluster->now_ns;
    cluster->tick_ns = 0;
    updates_refresh(cluster);
}
