/* The kernel cache: checksummed entries under TRITON_CACHE_DIR, named by a hash of all that went into them.
 * Nothing that goes wrong with the cache is an error; it only means that the bytes are produced again. */
#pragma once

#include "lowland/error.h"
#include "runtime/files.h"
#include "runtime/sha256.h"

/* A key is the hash of the library's version, the entry's kind and the parts added, in order. */
typedef struct {
    const char *kind; /* a short word, which ends the entry's file name */
    Sha256 hash;
} CacheKey;

CacheKey cache_key_start(const char *kind);
/* The same in every release, so that tuning results outlive an upgrade. */
CacheKey cache_key_of_note(const char *name, size_t length);
void cache_key_add(CacheKey *key, const void *data, size_t size);
void cache_key_add_text(CacheKey *key, const char *text);

typedef ll_status CacheProducer(void *context, Bytes *bytes, ll_error *error);

/* The entry's verified bytes, or else those of `produce`, which are then stored. Of the threads and processes that
 * miss one key together, one produces and the others wait. Fails as `produce` does, or if interrupted. The caller frees
 * the data. */
ll_status cache_fetch(const CacheKey *key, CacheProducer *produce, void *context, Bytes *bytes, ll_error *error);

bool cache_get(const CacheKey *key, Bytes *bytes);
bool cache_put(const CacheKey *key, const void *data, size_t size);

/* Fills `path` with the folder of the entries, and creates it. Fails, with the reason, if it is not used. */
ll_status cache_locate(char path[PATH_MAX], ll_error *error);
