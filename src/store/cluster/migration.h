/* All that is known of version 1 of a cluster, which made its fingerprints in another way.
 *
 * The first host to find such a cluster without members rewrites its record `identity`. Disk tiers hold keys, not
 * fingerprints, and need no change. That leaves the removals in etcd's history, which an absent host has yet to apply.
 */
#pragma once

#include "store/engine/index/table.h"
#include "store/protocol/buffer.h"

/* If `data` is a removal of version 1, writes to `out` one of the present version that removes the same keys from
 * `stored`. */
bool migrate_removal(const Table *stored, const char *data, size_t bytes, StoreBuffer *out);
