/* Keeps each owner's part of the directory equal to what this host holds. That part says about this host exactly what
 * this host's control connection to the owner has said. A new connection starts afresh, so hosts need not agree on when
 * the view changes. */
#pragma once

#include "store/cluster/state.h"

/* An id tells a key's puts apart. A value that was put outside any cluster has none of its own. */
uint64_t new_value_id(Cluster *cluster, unsigned replicas);
uint64_t value_id_of(const Cluster *cluster, const Entry *entry);
PeerItem describe_entry(const Cluster *cluster, const Entry *entry);
bool is_value_id(uint64_t generation);
Entry *find_by_fingerprint(const Table *table, Fingerprint fingerprint);
/* The cache's hook for a value that goes. */
void updates_withdraw(void *cluster, const Entry *entry);
/* Tells new owners, and new connections, what they lack. */
void updates_refresh(Cluster *cluster);
/* Frames the updates that have gathered. They must go before any later request or removal. */
void updates_flush(PeerConnection *connection);
/* Drops the values that have lost to another put of their key. */
void updates_handle_reply(Cluster *cluster, const Frame *reply);
