/* What a client and its daemon say to each other over the Unix socket, in the host's byte order.
 *
 * A request is a StoreRequest and `count` items, each an 8-byte number, a 2-byte key length and the key. A reply is a
 * StoreReply and a body: an error message unless `status` is LL_OK; otherwise, where the op's row says nothing else, a
 * StoreAnswer for each item, followed by its extents. Replies come in the order of the requests. */
#pragma once

#include "lowland/store.h"
#include "store/protocol/buffer.h"

enum { STORE_PROTOCOL_VERSION = 1 };

typedef enum {
    STORE_HELLO = 1, /* argument: the version. One item: donated bytes, client's name. Gives a welcome and the pool */
    STORE_GOODBYE,   /* no copy is running, on a GPU either. No reply */
    STORE_EXISTS,
    STORE_PREFIX, /* as STORE_EXISTS, but all keys after the first absent one are MISSING */
    STORE_DESCRIBE,
    STORE_RESERVE, /* number: the size. Gives a hold on unpublished space */
    STORE_FETCH,   /* number: the size or STORE_ANY_SIZE; argument: the hold's lifetime in ms, or 0. Gives a hold */
    STORE_COMMIT,  /* number: a hold from STORE_RESERVE, which is published and ends */
    STORE_RELEASE, /* number: a hold, which ends. No reply, but for an empty one with STORE_LASTING */
    STORE_REMOVE,
    STORE_CLEAR,
    STORE_SPILL,
    STORE_STATUS, /* gives JSON */
    STORE_STOP,   /* the reply comes as the daemon exits */
    /* These three fail unless the daemon is in a cluster, which its welcome says. */
    STORE_DRAIN,        /* as STORE_STOP */
    STORE_HOSTS,        /* as STORE_DESCRIBE, with an extent for each holder, whose offset is its rank */
    STORE_CONFIGURE,    /* argument: the client's timeout in ms; numbers: replicas, then ranks, for later commits */
    STORE_FETCH_LEASED, /* number: an address within a value that some client has leased. Gives a hold on that value */
    STORE_MERGE, /* before the commit of a value with gaps. argument: its hold; numbers: the offset and the size of each
                    range that was written. Gives one answer, and unless that is DONE, the hold has ended */
    STORE_OP_END,
} StoreOp;

enum {
    STORE_LASTING = 1 << 0,    /* the holds outlive one copy, so it is no use for others to wait for their space */
    STORE_GPU_WRITES = 1 << 1, /* a GPU may fill the space, and may go on for a moment after its process is killed */
    STORE_AS_DONOR = 1 << 2,   /* in a hello, once a welcome has had `ends_with_donors`: the client's role */
    STORE_AS_GUEST = 1 << 3,
    STORE_KNOWN_FLAGS = STORE_LASTING | STORE_GPU_WRITES | STORE_AS_DONOR | STORE_AS_GUEST,
};

/* The daemon's exit codes, beside 0 and 1. */
enum { STORE_EXIT_USAGE = 2, STORE_EXIT_ALREADY_SERVED, STORE_EXIT_NO_METRICS };

#define STORE_ANY_SIZE UINT64_MAX
#define STORE_BINDING (UINT64_C(1) << 32) /* added to the number of replicas */
/* Beside the public outcomes: ask again once the copies now running have ended. */
enum { STORE_BUSY = 255 };
enum { STORE_MAX_RANGES = 1 << 16 }; /* in a merge */
enum { STORE_ITEM_HEAD_BYTES = sizeof(uint64_t) + sizeof(uint16_t) };

typedef struct {
    uint32_t body_bytes;
    uint16_t op, flags;
    uint32_t count, argument;
} StoreRequest;

typedef struct {
    uint32_t body_bytes, status;
} StoreReply;

/* Fields are added at the end. A client takes those that a daemon does not send as 0. */
typedef struct {
    uint64_t instance; /* differs from one run of the daemon to the next */
    uint64_t mapped_bytes;
    uint64_t is_private;
    uint64_t in_cluster;
    uint64_t ends_with_donors;
} StoreWelcome;

typedef struct {
    uint8_t outcome, on_disk;
    uint16_t extent_count;
    uint32_t hold;
    uint64_t value_bytes, address;
} StoreAnswer;

/* A run of a value's bytes in the pool. */
typedef struct {
    uint64_t offset, bytes;
} StoreExtent;

/* Replace the buffer's contents with a request of no items, and add one item to it. */
void store_request_begin(StoreBuffer *request, StoreOp op, uint16_t flags, uint32_t argument);
void store_request_add(StoreBuffer *request, uint64_t number, const char *key, size_t key_bytes);
