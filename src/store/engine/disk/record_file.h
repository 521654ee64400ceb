/* The file that holds one value: a RecordHeader, the key, the value. Little-endian. Safe to call from any thread. */
#pragma once

#include <sys/uio.h>

#include "lowland/store.h"
#include "store/engine/index/entry.h"

enum { RECORD_VERSION = 1, RECORD_NAME_BYTES = 40 };

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t header_checksum; /* of all that follows it, up to the end of the key */
    Stamp stamp;
    uint64_t value_bytes;
    uint32_t value_checksum;
    uint32_t key_bytes;
} RecordHeader;

typedef struct {
    RecordHeader header;
    char key[LL_STORE_MAX_KEY_BYTES];
} RecordHead;

/* A record's file is named after its stamp. */
void record_name(Stamp stamp, char name[RECORD_NAME_BYTES]);

/* Each gives 0 or an errno, which is EBADMSG for a damaged file. `head` holds the stamp, sizes and key. */
int record_write(int folder, const RecordHead *head, const struct iovec *runs, size_t run_count);
int record_read(int folder, const RecordHead *head, const struct iovec *runs, size_t run_count);
int record_read_head(int folder, const char *name, RecordHead *head);
