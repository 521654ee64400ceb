#include "store/cluster/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/cluster/cluster.h"
#include "store/daemon/disk/checksum.h"

static const char REMOVAL_HEAD[] = "lowland removal version 1\n";

Fingerprint fingerprint_of(const char *key, size_t key_bytes) {
    return (Fingerprint){table_hash(CLUSTER_HASH_SEED, key, key_bytes), table_hash(~CLUSTER_HASH_SEED, key, key_bytes)};
}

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
    store_buffer_print(out, "lowland cluster version %d\nidentity %" PRIu64 "\n", CLUSTER_FORMAT_VERSION, identity);
}

ll_status identity_read(const char *text, uint64_t *identity, ll_error *error) {
    uint64_t version = number_of(text, "lowland cluster version");
    if (version > CLUSTER_FORMAT_VERSION)
        return ll_fail(error, LL_UNSUPPORTED,
                       "the cluster's records in etcd are of version %" PRIu64 ", and this lowland reads version %d",
                       version, CLUSTER_FORMAT_VERSION);
    *identity = number_of(text, "identity");
    return version && *identity
               ? LL_OK
               : ll_fail(error, LL_UNSUPPORTED, "the cluster's key 'identity' in etcd is not lowland's");
}

void member_write(StoreBuffer *out, const Member *member) {
    store_buffer_print(
        out, "lowland member version %d\nleast-protocol %u\nmost-protocol %u\naddress %s\nhost %s\ndraining %d\n",
        CLUSTER_FORMAT_VERSION, member->least_protocol, member->most_protocol, member->address, member->host,
        member->draining);
}

void member_read(const char *text, Member *member) {
    if (number_of(text, "lowland member version") != CLUSTER_FORMAT_VERSION) text = "";
    member->least_protocol = (unsigned)number_of(text, "least-protocol");
    member->most_protocol = (unsigned)number_of(text, "most-protocol");
    member->draining = number_of(text, "draining");
    copy_value(member->address, sizeof member->address, text, "address");
    copy_value(member->host, sizeof member->host, text, "host");
}

void removal_write(StoreBuffer *out, const Fingerprint *prints, size_t count) {
    store_buffer_append(out, REMOVAL_HEAD, strlen(REMOVAL_HEAD));
    store_buffer_append(out, prints, count * sizeof *prints);
}

size_t removal_read(const char *data, size_t bytes, const char **prints) {
    size_t head = strlen(REMOVAL_HEAD);
    *prints = data;
    if (bytes < head || memcmp(data, REMOVAL_HEAD, head) != 0 || (bytes - head) % sizeof(Fingerprint)) return 0;
    *prints += head;
    return (bytes - head) / sizeof(Fingerprint);
}

void bookmark_write(StoreBuffer *out, const Bookmark *bookmark) {
    const Position *position = &bookmark->position;
    size_t start = out->bytes;
    store_buffer_print(out,
                       "lowland bookmark version %d\ncluster %s\nidentity %" PRIu64 "\nrank %u\nremovals %" PRIu64
                       "\nrevision %" PRIu64 "\n",
                       CLUSTER_FORMAT_VERSION, bookmark->name, position->identity, bookmark->rank, position->removals,
                       position->revision);
    if (!out->failed)
        store_buffer_print(out, "checksum %" PRIu32 "\n", crc32c(0, out->data + start, out->bytes - start));
}

ll_status bookmark_read(const char *text, Bookmark *bookmark) {
    const char *last = strstr(text, "\nchecksum ");
    if (!last || number_of(last, "checksum") != crc32c(0, text, (size_t)(last + 1 - text))) return LL_INVALID;
    if (number_of(text, "lowland bookmark version") != CLUSTER_FORMAT_VERSION) return LL_UNSUPPORTED;
    copy_value(bookmark->name, sizeof bookmark->name, text, "cluster");
    bookmark->rank = (unsigned)number_of(text, "rank") % MAX_HOSTS;
    bookmark->position =
        (Position){number_of(text, "identity"), number_of(text, "removals"), number_of(text, "revision")};
    return LL_OK;
}
