/* What a cluster keeps in etcd and on disk. These are stored formats, which docs/reference/store-cluster-operations.md
 * sets out.
 */
#pragma once

#include "store/cluster/address.h"
#include "store/cluster/cluster.h"
#include "store/cluster/fingerprint.h"
#include "store/protocol/buffer.h"

/* Of the records `identity` and `removals`. migration.h says what becomes of version 1. */
enum { CLUSTER_VERSION = 2 };

/* A random number that tells a cluster from an earlier one of its name. */
void identity_write(StoreBuffer *out, uint64_t identity);
ll_status identity_read(const char *text, unsigned *version, uint64_t *identity, ll_error *error);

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
void removal_write(StoreBuffer *out, const void *fingerprints, size_t count);
/* Gives where the fingerprints begin. False, with a count of 0, if it cannot be read or is of another version. */
bool removal_read(unsigned version, const char *data, size_t bytes, const char **fingerprints, size_t *count);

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
