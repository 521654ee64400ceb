/* Work that no client waits for: loans, repairs and draining. */
#pragma once

#include "store/cluster/state.h"

/* The cache's hook for an eviction. Says whether a peer's free memory will be tried. */
bool maintenance_lend(void *cluster, Entry *victim);
void maintenance_run(Cluster *cluster);
/* What this host would lend now. */
uint64_t maintenance_spare_bytes(Cluster *cluster);
