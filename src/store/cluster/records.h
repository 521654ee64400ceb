/* What a cluster keeps in etcd and on disk. These are stored formats, which docs/store-cluster-operations.md sets out.
 */
#pragma once

#include "store/buffer.h"
#include "store/cluster/cluster.h"
#include "store/daemon/address.h"

enum { CLUSTER_FORMAT_VERSION = 1 };

/* Stands for a key in the directory and among the removals. The low half of `first` is the key's hash in the index. */
typedef struct {
    uint64_t first, second;
} Fingerprint;

Fingerprint fingerprint_of(const char *key, size_t key_bytes);
static inline bool same_fingerprint(Fingerprint left, Fingerprint right) {
    return left.first == right.first && left.second == right.second;
}

/* A random number that tells a cluster from an earlier one of its name. */
void identity_write(StoreBuffer *out, uint64_t identity);
ll_status identity_read(const char *text, uint64_t *identity, ll_error *error);

typedef struct {
    unsigned rank;        /* from its key in etcd */
    uint64_t incarnation; /* the revision that made that key */
    unsigned least_protocol, most_protocol;
    bool draining;
    char address[ADDRESS_BYTES]; /* numeric, so that dialling it never waits for a name server */
    char host[HOST_BYTES];       /* what its certificate must name */
} Member;

void member_write(StoreBuffer *out, const Member *member);
/* One that cannot be read speaks no protocol, but counts as a member all the same. */
void member_read(const char *text, Member *member);

/* With no fingerprints, it removes every key. */
void removal_write(StoreBuffer *out, const Fingerprint *prints, size_t count);
/* Gives the count, and where the fingerprints begin. One that cannot be read removes every key. */
size_t removal_read(const char *data, size_t bytes, const char **prints);

/* How far a host has applied a cluster's removals. */
typedef struct {
    uint64_t identity; /* 0: it has been in no cluster */
    uint64_t removals, revision;
} Position;

/* A disk tier's note of where its values stand. */
typedef struct {
    char name[CLUSTER_NAME_BYTES];
    unsigned rank;
    Position position;
} Bookmark;

void bookmark_write(StoreBuffer *out, const Bookmark *bookmark);
/* LL_INVALID if it is damaged, and LL_UNSUPPORTED if it is of a later version. */
ll_status bookmark_read(const char *text, Bookmark *bookmark);
