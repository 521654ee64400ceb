/* Who the members are, and which of them owns each part of the directory. */
#pragma once

#include "store/cluster/state.h"

void view_replace(Cluster *cluster, const Member *members, size_t count);
void view_update(Cluster *cluster, const Member *member);
/* After any number of those. */
void view_settle(Cluster *cluster);
uint64_t rendezvous_score(uint64_t subject, unsigned rank);
static inline unsigned partition_of(uint32_t hash) { return hash >> (32 - PARTITION_BITS); }
static inline Peer *peer_of_rank(const Cluster *cluster, unsigned rank) {
    return rank < MAX_HOSTS ? cluster->by_rank[rank] : NULL;
}
static inline Peer *owner_of(const Cluster *cluster, Fingerprint fingerprint) {
    return peer_of_rank(cluster, cluster->owners[partition_of((uint32_t)fingerprint.first)]);
}
