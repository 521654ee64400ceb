/* What hosts say to each other, little-endian. Nothing in a frame is trusted.
 *
 * A frame is a FrameHead and a body: `count` PeerItems, each followed by its key if it has one. A reply has its
 * request's `id`, `op` and `count`, and replies come in any order. Each host dials each other one for control, and up
 * to a few times more for values. */
#pragma once

#include "store/cluster/records.h"
#include "store/protocol/messages.h"

enum { LEAST_PEER_PROTOCOL = 1, MOST_PEER_PROTOCOL = 1 };
enum { MAX_HOLDERS = LL_STORE_MAX_HOLDERS, MAX_NOTE_BYTES = 1024 };

typedef enum {
    PEER_HELLO = 1, /* body: a PeerHello, both ways. Its layout is the same in every version */
    PEER_REFUSE,    /* body: why, in place of a hello's reply */
    PEER_PING,      /* the reply's body is the host's stats */
    PEER_LOOKUP,    /* gives the directory's items */
    PEER_UPDATE,    /* the sender holds these values or, with CODE_MISSING, no longer does */
    PEER_ADOPT,     /* keyed: fetch these from the sender, and hold them */
    PEER_REPLICATE, /* have these of your values adopted until there are enough copies */
    PEER_FETCH,     /* keyed: the reply is followed by the bytes of each value that it marks CODE_DONE */
    PEER_CONFIRM,   /* the bytes have come. The reply says that the sender kept them unchanged until now */
    PEER_OP_END,
} PeerOp;

typedef enum {
    CODE_DONE,
    CODE_MISSING,
    CODE_UNSURE, /* ask again */
    CODE_LOST,   /* to an update: the key has another value, so drop yours. To an adoption: I have no donor */
    CODE_LOAN,   /* in an adoption: only into free memory */
    CODE_READ,   /* in a fetch: it is for a client, and counts as a use */
    CODE_END,
} PeerCode;

typedef struct {
    uint32_t body_bytes;
    uint8_t op, is_reply;
    uint16_t count;
    uint64_t id;       /* 0 in an update that no put is waiting for */
    uint64_t removals; /* that the sender has applied. A request waits until its receiver has too */
    uint64_t view;     /* in a lookup, the sender's; in an update, one for which it has now sent everything, or 0 */
} FrameHead;

/* One value. The directory is a table of these. */
typedef struct {
    Fingerprint fingerprint;
    uint64_t id; /* tells the puts of one key apart. Its low bits are the number of replicas wanted, less one */
    uint64_t value_bytes, address;
    uint16_t key_bytes;
    uint8_t code, holder_count;
    uint16_t holders[MAX_HOLDERS];
} PeerItem;

typedef struct {
    char magic[8];
    uint16_t least_protocol, most_protocol, from_rank, to_rank;
    uint64_t identity, from_incarnation, to_incarnation;
    uint64_t for_values;
} PeerHello;
#define PEER_MAGIC "lowlandP"

typedef struct {
    FrameHead head;
    const char *body;
} Frame;

static inline bool protocols_meet(unsigned least, unsigned most) {
    return least <= MOST_PEER_PROTOCOL && most >= LEAST_PEER_PROTOCOL;
}

static inline unsigned replicas_wanted(uint64_t id) { return (unsigned)(id % LL_STORE_MAX_REPLICAS) + 1; }
static inline bool op_is_keyed(PeerOp op) { return op == PEER_ADOPT || op == PEER_FETCH; }

typedef enum { FRAME_WHOLE, FRAME_PARTIAL, FRAME_BAD } FrameState;
/* Checks all of a frame. One that is past the limits is bad as soon as its head has come. */
FrameState frame_parse(const char *data, size_t bytes, bool greeted, Frame *frame);
/* Copies out the next item of a frame that has been parsed, and gives its key. */
const char *frame_next(const char **cursor, PeerItem *item);
