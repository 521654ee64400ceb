#include "store/cluster/migration.h"

#include "store/cluster/records.h"

static Fingerprint old_fingerprint(const Entry *entry) {
    return (Fingerprint){table_hash(CLUSTER_HASH_SEED, entry->key, entry->key_bytes),
                         table_hash(~CLUSTER_HASH_SEED, entry->key, entry->key_bytes)};
}

bool migrate_removal(const Table *stored, const char *data, size_t bytes, StoreBuffer *out) {
    const char *fingerprints = NULL;
    size_t count = 0;
    if (!removal_read(1, data, bytes, &fingerprints, &count)) return false;
    /* The first is kept as it is, and matches no key, because a record with none would remove every key. */
    removal_write(out, fingerprints, count > 0);
    for (Fingerprint old; count--; fingerprints += sizeof old) {
        memcpy(&old, fingerprints, sizeof old);
        size_t probes = 0;
        for (const Entry *entry; (entry = table_next_with_hash(stored, (uint32_t)old.first, &probes));) {
            if (!same_fingerprint(old, old_fingerprint(entry))) continue;
            Fingerprint fingerprint = fingerprint_of(entry->key, entry->key_bytes);
            store_buffer_append(out, &fingerprint, sizeof fingerprint);
        }
    }
    return true;
}
