/* Keeps each owner's part of the directory equal to what this host holds. That part says about this host exactly what
 * this host's control connection to the owner has said. A new connection starts afresh, so hosts need not agree on when
 * the view changes. */
#pragma once

#include "store/cluster/state.h"

/* An id tells a key's puts apart. A value that was put outside any cluster has none of its own. */
uint64_t mirror_new_id(Cluster *cluster, unsigned replicas);
uint64_t mirror_id_of(const Cluster *cluster, const Entry *entry);
PeerItem mirror_describe(const Cluster *cluster, const Entry *entry);
bool mirror_is_id(uint64_t generation);
Entry *mirror_find(const Cluster *cluster, const Table *table, Fingerprint print);
/* The cache's hook for a value that goes. */
void mirror_withdraw(void *cluster, const Entry *entry);
/* Tells new owners, and new connections, what they lack. */
void mirror_refresh(Cluster *cluster);
/* Frames the updates that have gathered. They must go before any later request or removal. */
void mirror_flush(Conversation *conversation);
/* Drops the values that have lost to another put of their key. */
void mirror_hear_verdicts(Cluster *cluster, const Frame *reply);
