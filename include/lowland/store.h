/* A client of the KV-cache store. A get gives exactly the bytes of a completed put of that key, or a miss.
 *
 * Every call takes a batch. Its status says whether the batch was served; each item's `outcome` says what happened to
 * that key. A handle may be shared by threads and used on both sides of a fork. After LL_PEER_LOST, the next call
 * connects again. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowland/error.h"

#ifdef __cplusplus
extern "C" {
#endif

#define LL_STORE_MAX_KEY_BYTES 256
#define LL_STORE_MAX_BATCH 16384
#define LL_STORE_MAX_VALUE_BYTES (UINT64_C(1) << 40)
#define LL_STORE_MAX_COPY_THREADS 64
#define LL_STORE_MAX_HOSTS 4096
#define LL_STORE_MAX_REPLICAS 8
#define LL_STORE_MAX_HOLDERS 10 /* a value on its way between hosts has more copies for a while */

typedef struct ll_store ll_store;

/* A daemon that is private, or has --end-with-donors, drops what donors and guests have put when its last donor goes,
 * or else its last guest. Any other daemon treats all three alike. */
typedef enum { LL_STORE_USER, LL_STORE_DONOR, LL_STORE_GUEST } ll_store_role;

/* All zeroes is a valid choice. */
typedef struct {
    const char *socket;  /* null: $LOWLAND_STORE, or else this user's default socket */
    const char *program; /* the daemon to start if nothing serves the default socket; null: lowland-store on PATH */
    bool never_start;
    void (*announce)(const char *line); /* told when a daemon has been started */
    uint64_t donated_bytes;             /* a pool of no fixed size grows to the sum over its clients */
    uint32_t timeout_ms;                /* for one answer, or in a cluster all of a call's; 0: a minute */
    uint32_t
        copy_threads; /* for one large batch, up to 64; 0: $LOWLAND_STORE_THREADS, or else half the cores, at most 4 */
    ll_store_role role;
    /* Optional. A thread that waits or copies asks it about 20 times a second; true gives LL_INTERRUPTED. Like a
     * timeout, that may end the handle's leases and reservations, and a get's pieces may be partly filled. */
    bool (*interrupted)(void *context);
    void *context;
} ll_store_options;

/* The numbers are part of the interface: new ones go at the end. */
typedef enum {
    LL_STORE_DONE,
    LL_STORE_MISSING,
    LL_STORE_DUPLICATE,  /* the key already has a value, which is kept */
    LL_STORE_UNFINISHED, /* the key has no value yet, but one is being written */
    LL_STORE_WRONG_SIZE, /* `value_bytes` holds the right one */
    LL_STORE_FULL,       /* the value is larger than the part of the pool that nobody holds */
    LL_STORE_NOT_HELD,   /* this handle has neither reserved nor leased it */
    LL_STORE_EXPIRED,
    LL_STORE_DISK_FAILED, /* removed for now, but its file could not be, so a restart may bring it back */
} ll_store_outcome;

/* In host or GPU memory; the library finds out which. */
typedef struct {
    void *start;
    size_t bytes;
} ll_store_piece;

typedef struct {
    const char *key; /* 1 to LL_STORE_MAX_KEY_BYTES of any bytes */
    size_t key_bytes;
    const ll_store_piece *pieces; /* the value is these, end to end */
    size_t piece_count;
    uint64_t value_bytes;
    uint64_t address; /* see "Direct addresses" */
    ll_store_outcome outcome;
    bool on_disk; /* and not in memory */
} ll_store_item;

ll_status ll_store_open(const ll_store_options *options, ll_store **store, ll_error *error);
/* No other call on the handle may be running. Ends its leases and reservations. */
void ll_store_close(ll_store *store);

/* Evicts to make room. DONE, DUPLICATE or FULL. */
ll_status ll_store_put(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
/* The pieces must add up to the value's size, and are left untouched unless the outcome is DONE. */
ll_status ll_store_get(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
/* A get for values of unknown size: `allocate` gives host memory for each value found, or null to fail the call. */
typedef void *ll_store_allocator(void *context, size_t index, size_t bytes);
ll_status ll_store_get_new(ll_store *store, ll_store_item *items, size_t count, ll_store_allocator *allocate,
                           void *context, ll_error *error);

/* DONE, MISSING or UNFINISHED. The keys found count as recently used. */
ll_status ll_store_exists(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
/* How many of the keys are stored before the first that is not. Only those count as recently used. */
ll_status ll_store_prefix(ll_store *store, ll_store_item *items, size_t count, size_t *length, ll_error *error);
/* Fills `value_bytes`, `address` and `on_disk`. Counts as no use. */
ll_status ll_store_describe(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_remove(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_clear(ll_store *store, ll_error *error);

/* Move values from disk to memory, and the reverse. Without a disk tier, ll_store_spill is LL_UNSUPPORTED. */
ll_status ll_store_prefetch(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_spill(ll_store *store, ll_store_item *items, size_t count, ll_error *error);

/* Direct addresses. Each value has an `address` that no other value shares; add an offset to name a part of it. It is
 * no pointer: only the calls that write and read take it, in place of a key.
 *
 * To write in steps: reserve `value_bytes`, write any number of times, then publish or discard. Bytes never written
 * are zero. Reserving a stored key gives DUPLICATE and its address; writes to it are skipped, so publishing it gives
 * DUPLICATE, or MISSING if that value has gone since. A reservation that has outlived a nonzero `lifetime_ms` may be
 * discarded by a later ll_store_reserve.
 *
 * Several clients of one host may reserve a key and each write a part. A value with gaps appears, with all the parts,
 * when the last of them publishes it. If one discards or dies instead, the others' publishing gives MISSING. */
ll_status ll_store_reserve(ll_store *store, ll_store_item *items, size_t count, uint32_t lifetime_ms, ll_error *error);
ll_status ll_store_write(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_publish(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_discard(ll_store *store, ll_store_item *items, size_t count, ll_error *error);

/* To read in steps: lease, read any number of times, release. A leased value is never evicted, and stays readable
 * after its key is removed. A lifetime of 0 has no end; leasing again renews. A read whose outcome is EXPIRED may have
 * filled its pieces with rubbish. */
ll_status ll_store_lease(ll_store *store, ll_store_item *items, size_t count, uint32_t lifetime_ms, ll_error *error);
ll_status ll_store_read(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
/* ll_store_read under a lease of any client on this host. It asks the daemon. DONE or NOT_HELD. */
ll_status ll_store_read_leased(ll_store *store, ll_store_item *items, size_t count, ll_error *error);
ll_status ll_store_release(ll_store *store, ll_store_item *items, size_t count, ll_error *error);

/* Clusters. Each host has a rank, below LL_STORE_MAX_HOSTS. A store on one host has rank 0, and keeps one copy. */
typedef struct {
    uint32_t replicas;   /* copies, each on its own host, as far as there are hosts; 0: the daemon's --replicas */
    uint32_t host_count; /* at most `replicas`, unless that is 0 */
    uint32_t hosts[LL_STORE_MAX_REPLICAS]; /* ranks to use before the writer's own, and the rest */
    bool binding;                          /* a rank that no member has fails the call: LL_NOT_FOUND */
} ll_store_placement;

typedef struct {
    uint32_t count, ranks[LL_STORE_MAX_HOLDERS];
} ll_store_holders;

/* ll_store_put, which returns once the copies are made. FULL may also mean that there are too few. */
ll_status ll_store_put_placed(ll_store *store, ll_store_item *items, size_t count, const ll_store_placement *placement,
                              ll_error *error);
/* ll_store_describe, which also fills one of `holders` for each item. */
ll_status ll_store_find_holders(ll_store *store, ll_store_item *items, size_t count, ll_store_holders *holders,
                                ll_error *error);
/* Has the other hosts take this one's values, then stops it. LL_NO_MEMORY if it stopped with some left over. */
ll_status ll_store_drain(ll_store *store, ll_error *error);

/* The daemon's state as a JSON object, which the caller frees. */
ll_status ll_store_status(ll_store *store, char **json, ll_error *error);
/* Returns once the daemon has saved its values to its disk tier, if it has one, and given up its socket.
 * LL_SYSTEM if it has stopped, but could not write some. */
ll_status ll_store_stop(ll_store *store, ll_error *error);

/* Reads sizes such as "4096", "1.5gb" and "1 GiB". Units are powers of 1024. */
ll_status ll_store_parse_size(const char *text, uint64_t *bytes, ll_error *error);

#ifdef __cplusplus
}
#endif
