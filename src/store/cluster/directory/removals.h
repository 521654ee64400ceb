/* Applies the cluster's removals in their one order, and notes on disk how far that has gone. */
#pragma once

#include "store/cluster/state.h"

/* Reads the disk tier's bookmark, and drops the values that it does not vouch for. */
ll_status removals_open(Cluster *cluster, ll_error *error);
void removals_close(Cluster *cluster);
/* For EVENT_REMOVAL, EVENT_START and EVENT_GAP. */
void removals_handle_event(Cluster *cluster, const Event *event);
void removals_save_bookmark(Cluster *cluster);
/* Are the removals after the first `removals` still known? And if so, is this key among them? */
bool removals_known_since(const Cluster *cluster, uint64_t removals);
bool removed_since(const Cluster *cluster, uint64_t removals, Fingerprint fingerprint);
