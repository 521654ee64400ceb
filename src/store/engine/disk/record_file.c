#include "store/engine/disk/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/engine/disk/checksum.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(RecordHeader) == 48,
               "the header is written as it is");

static const char MAGIC[8] = "lowlandK";
enum { STEP_BYTES = 256 << 10 }; /* stays in the processor's cache between the copy and the checksum */

void record_name(Stamp stamp, char name[RECORD_NAME_BYTES]) {
    snprintf(name, RECORD_NAME_BYTES, "%016" PRIx64 "-%016" PRIx64, stamp.epoch, stamp.generation);
}

static size_t head_bytes(const RecordHead *head) { return sizeof head->header + head->header.key_bytes; }

static uint32_t head_checksum(const RecordHead *head) {
    size_t skipped = offsetof(RecordHeader, stamp);
    return crc32c(0, (const char *)head + skipped, head_bytes(head) - skipped);
}

/* Reads or writes the runs, from `offset` on, and sums them. */
static int move_runs(int fd, bool writing, size_t offset, const struct iovec *runs, size_t count, uint32_t *checksum) {
    *checksum = 0;
    for (const struct iovec *run = runs; run < runs + count; run++) {
        for (size_t done = 0; done < run->iov_len;) {
            char *data = (char *)run->iov_base + done;
            size_t bytes = run->iov_len - done < STEP_BYTES ? run->iov_len - done : STEP_BYTES;
            ssize_t moved = writing ? pwrite(fd, data, bytes, (off_t)offset) : pread(fd, data, bytes, (off_t)offset);
            if (moved <= 0) return moved ? errno : EBADMSG;
            *checksum = crc32c(*checksum, data, (size_t)moved);
            done += (size_t)moved;
            offset += (size_t)moved;
        }
    }
    return 0;
}

int record_write(int folder, const RecordHead *head, const struct iovec *runs, size_t run_count) {
    char name[RECORD_NAME_BYTES];
    record_name(head->header.stamp, name);
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return errno;
    RecordHead sealed = *head;
    int failure = move_runs(fd, true, head_bytes(head), runs, run_count, &sealed.header.value_checksum);
    memcpy(sealed.header.magic, MAGIC, sizeof MAGIC);
    sealed.header.version = RECORD_VERSION;
    sealed.header.header_checksum = head_checksum(&sealed);
    if (!failure) failure = move_runs(fd, true, 0, &(struct iovec){&sealed, head_bytes(head)}, 1, &(uint32_t){0});
    if (close(fd) < 0 && !failure) failure = errno;
    return failure;
}

static int read_head(int fd, const char *name, RecordHead *head) {
    struct stat file;
    if (fstat(fd, &file) < 0) return errno;
    ssize_t bytes = S_ISREG(file.st_mode) ? pread(fd, head, sizeof *head, 0) : 0;
    if (bytes < 0) return errno;
    const RecordHeader *header = &head->header;
    if ((size_t)bytes < sizeof *header || memcmp(header->magic, MAGIC, sizeof MAGIC) != 0 ||
        header->version != RECORD_VERSION || !header->key_bytes || header->key_bytes > LL_STORE_MAX_KEY_BYTES ||
        (size_t)bytes < head_bytes(head) || header->header_checksum != head_checksum(head) ||
        header->value_bytes != (uint64_t)file.st_size - head_bytes(head))
        return EBADMSG;
    char own_name[RECORD_NAME_BYTES];
    record_name(header->stamp, own_name);
    return strcmp(name, own_name) ? EBADMSG : 0;
}

static int open_to_read(int folder, const char *name) {
    return openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* a stray FIFO must not hang the daemon */
}

int record_read_head(int folder, const char *name, RecordHead *head) {
    int fd = open_to_read(folder, name);
    if (fd < 0) return errno;
    int failure = read_head(fd, name, head);
    close(fd);
    return failure;
}

int record_read(int folder, const RecordHead *head, const struct iovec *runs, size_t run_count) {
    char name[RECORD_NAME_BYTES];
    record_name(head->header.stamp, name);
    int fd = open_to_read(folder, name);
    if (fd < 0) return errno;
    RecordHead found = {0};
    int failure = read_head(fd, name, &found);
    if (!failure && (found.header.value_bytes != head->header.value_bytes || head_bytes(&found) != head_bytes(head) ||
                     memcmp(found.key, head->key, head->header.key_bytes) != 0))
        failure = EBADMSG;
    uint32_t checksum = 0;
    if (!failure) failure = move_runs(fd, false, head_bytes(head), runs, run_count, &checksum);
    close(fd);
    return failure ? failure : checksum != found.header.value_checksum ? EBADMSG : 0;
}
