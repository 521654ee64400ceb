#include "store/cluster/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/cluster/cluster.h"
#include "store/engine/disk/checksum.h"

enum { MEMBER_VERSION = 1, BOOKMARK_VERSION = 1, REMOVAL_HEAD_BYTES = 40 };

/* The text records are lines of a label, a space and a value. A reader skips the lines that it does not know. */
static const char *value_of(const char *text, const char *label) {
    size_t length = strlen(label);
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line == '\n')
        if (!strncmp(line, label, length) && line[length] == ' ') return line + length + 1;
    return "";
}

static uint64_t number_of(const char *text, const char *label) { return strtoull(value_of(text, label), NULL, 10); }

static void copy_value(char *copy, size_t room, const char *text, const char *label) {
    const char *value = value_of(text, label);
    snprintf(copy, room, "%.*s", (int)strcspn(value, "\n"), value);
}

void identity_write(StoreBuffer *out, uint64_t identity) {
    store_buffer_print(out, "lowland cluster version %d\nidentity %" PRIu64 "\n", CLUSTER_VERSION, identity);
}

ll_status identity_read(const char *text, unsigned *version, uint64_t *identity, ll_error *error) {
    uint64_t stated = number_of(text, "lowland cluster version");
    if (stated > CLUSTER_VERSION)
        return ll_fail(error, LL_UNSUPPORTED,
                       "the cluster's records in etcd are of version %" PRIu64
                       ", and this lowland reads up to version %d",
                       stated, CLUSTER_VERSION);
    *identity = number_of(text, "identity");
    if (!stated || !*identity)
        return ll_fail(error, LL_UNSUPPORTED, "the cluster's key 'identity' in etcd is not lowland's");
    *version = (unsigned)stated;
    return LL_OK;
}

void member_write(StoreBuffer *out, const Member *member) {
    store_buffer_print(
        out, "lowland member version %d\nleast-protocol %u\nmost-protocol %u\naddress %s\nhost %s\ndraining %d\n",
        MEMBER_VERSION, member->least_protocol, member->most_protocol, member->address, member->host, member->draining);
}

void member_read(const char *text, Member *member) {
    if (number_of(text, "lowland member version") != MEMBER_VERSION) text = "";
    member->least_protocol = (unsigned)number_of(text, "least-protocol");
    member->most_protocol = (unsigned)number_of(text, "most-protocol");
    member->draining = number_of(text, "draining");
    copy_value(member->address, sizeof member->address, text, "address");
    copy_value(member->host, sizeof member->host, text, "host");
}

static size_t removal_head(unsigned version, char head[REMOVAL_HEAD_BYTES]) {
    return (size_t)snprintf(head, REMOVAL_HEAD_BYTES, "lowland removal version %u\n", version);
}

void removal_write(StoreBuffer *out, const void *fingerprints, size_t count) {
    char head[REMOVAL_HEAD_BYTES];
    store_buffer_append(out, head, removal_head(CLUSTER_VERSION, head));
    store_buffer_append(out, fingerprints, count * sizeof(Fingerprint));
}

bool removal_read(unsigned version, const char *data, size_t bytes, const char **fingerprints, size_t *count) {
    char expected[REMOVAL_HEAD_BYTES];
    size_t head = removal_head(version, expected);
    bool readable = bytes >= head && !memcmp(data, expected, head) && (bytes - head) % sizeof(Fingerprint) == 0;
    *count = readable ? (bytes - head) / sizeof(Fingerprint) : 0;
    *fingerprints = readable ? data + head : data;
    return readable;
}

void bookmark_write(StoreBuffer *out, const Bookmark *bookmark) {
    const Position *position = &bookmark->position;
    size_t start = out->bytes;
    store_buffer_print(out,
                       "lowland bookmark version %d\ncluster %s\nidentity %" PRIu64 "\nrank %u\nremovals %" PRIu64
                       "\nrevision %" PRIu64 "\n",
                       BOOKMARK_VERSION, bookmark->name, position->identity, bookmark->rank, position->removals,
                       position->revision);
    if (!out->failed)
        store_buffer_print(out, "checksum %" PRIu32 "\n", crc32c(0, out->data + start, out->bytes - start));
}

ll_status bookmark_read(const char *text, Bookmark *bookmark) {
    const char *last = strstr(text, "\nchecksum ");
    if (!last || number_of(last, "checksum") != crc32c(0, text, (size_t)(last + 1 - text))) return LL_INVALID;
    if (number_of(text, "lowland bookmark version") != BOOKMARK_VERSION) return LL_UNSUPPORTED;
    copy_value(bookmark->name, sizeof bookmark->name, text, "cluster");
    bookmark->rank = (unsigned)number_of(text, "rank") % MAX_HOSTS;
    bookmark->position =
        (Position){number_of(text, "identity"), number_of(text, "removals"), number_of(text, "revision")};
    return LL_OK;
}
