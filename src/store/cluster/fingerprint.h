/* What stands for a key in the directory and among the removals. etcd stores these, so no version may change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A cluster's version is that of its record `identity`, and says how its fingerprints are made. In version 1, some keys
 * of different lengths share one. */
typedef enum { CLUSTER_VERSION_1 = 1, CLUSTER_VERSION_2, LATEST_CLUSTER_VERSION = CLUSTER_VERSION_2 } ClusterVersion;

/* In every version the low half of `first` is the key's hash in the index. So a fingerprint leads to its entry, and a
 * disk tier is indexed before etcd has told the version. */
typedef struct {
    uint64_t first, second;
} Fingerprint;

Fingerprint fingerprint_of(ClusterVersion version, const char *key, size_t key_bytes);
static inline bool same_fingerprint(Fingerprint left, Fingerprint right) {
    return left.first == right.first && left.second == right.second;
}
