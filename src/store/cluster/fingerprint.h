/* What stands for a key in the directory and among the removals. etcd stores these, so a change to how they are made
 * needs a new CLUSTER_VERSION. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The low half of `first` is the key's hash in the index, so a fingerprint leads to its entry. */
typedef struct {
    uint64_t first, second;
} Fingerprint;

Fingerprint fingerprint_of(const char *key, size_t key_bytes);
static inline bool same_fingerprint(Fingerprint left, Fingerprint right) {
    return left.first == right.first && left.second == right.second;
}
