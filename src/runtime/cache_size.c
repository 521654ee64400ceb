#include "runtime/cache_size.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "runtime/files.h"

enum { DEFAULT_LIMIT_BYTES = 1 << 30, BLOCK_BYTES = 4096, YOUNG_SECONDS = 600 };

/* Its length is the folder's size in blocks, as of the last count and the additions since. Appending needs no lock, and
 * an error only moves the next count. */
static const char tally_name[] = ".blocks";

ll_status cache_size_limit(uint64_t *bytes, ll_error *error) {
    const char *asked = setting("LOWLAND_CACHE_SIZE");
    *bytes = DEFAULT_LIMIT_BYTES;
    if (!asked) return LL_OK;
    static const char prefixes[] = "KMGT";
    char digits[13], unit[5] = "", extra = 0;
    int found = sscanf(asked, " %12[0-9] %4[A-Za-z] %c", digits, unit, &extra);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL,
               *rest = unit + (prefix != NULL);
    bool is_whole = found == 2 || (found == 1 && sscanf(asked, " %*12[0-9] %c", &extra) < 1);
    int shift = prefix ? 10 * (int)(prefix - prefixes + 1) : 0;
    if (!is_whole || (*rest && strcasecmp(rest, "B") != 0 && (!prefix || strcasecmp(rest, "iB") != 0)) ||
        __builtin_mul_overflow(strtoull(digits, NULL, 10), UINT64_C(1) << shift, bytes))
        return ll_fail(error, LL_INVALID, "LOWLAND_CACHE_SIZE is '%s'; expected a whole number such as 500M or 4G",
                       asked);
    return LL_OK;
}

static uint64_t blocks_of(uint64_t bytes) { return bytes / BLOCK_BYTES + (bytes % BLOCK_BYTES != 0); }

typedef struct {
    bool is_note; /* a tuning result, which took far longer to make than its size suggests */
    struct timespec used;
    uint64_t blocks;
    char name[128];
} File;

static int first_to_go(const void *left, const void *right) {
    const File *a = left, *b = right;
    if (a->is_note != b->is_note) return a->is_note - b->is_note;
    if (a->used.tv_sec != b->used.tv_sec) return a->used.tv_sec < b->used.tv_sec ? -1 : 1;
    return (a->used.tv_nsec > b->used.tv_nsec) - (a->used.tv_nsec < b->used.tv_nsec);
}

static bool ends_with(const char *name, const char *ending) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ending) == 0;
}

/* An entry starts with its hash, and code for a debugger with "kernel-". Other files are not ours to remove. */
static bool is_ours(const char *name) {
    return strlen(name) < sizeof((File){0}).name &&
           (strspn(name, "0123456789abcdef") == 64 || strncmp(name, "kernel-", 7) == 0);
}

static File *list_files(DIR *listing, size_t *count) {
    File *files = NULL;
    size_t capacity = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat facts;
        if (!is_ours(entry->d_name) || fstatat(dirfd(listing), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(facts.st_mode) || (!facts.st_size && time(NULL) - facts.st_mtime < YOUNG_SECONDS))
            continue; /* a young empty file is the lock of a compile in progress */
        if (*count == capacity) {
            File *larger = realloc(files, (capacity = 2 * capacity + 256) * sizeof *files);
            if (!larger) break;
            files = larger;
        }
        File *file = &files[(*count)++];
        *file = (File){ends_with(entry->d_name, ".note"), facts.st_mtim, blocks_of((uint64_t)facts.st_size)};
        memcpy(file->name, entry->d_name, strlen(entry->d_name));
    }
    return files;
}

/* Gives the blocks that remain. Going an eighth below the limit keeps counts rare. */
static uint64_t count_and_evict(int folder, uint64_t most_blocks) {
    int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing) {
        if (descriptor >= 0) close(descriptor);
        return most_blocks;
    }
    size_t count = 0;
    File *files = list_files(listing, &count);
    closedir(listing);
    uint64_t blocks = 0;
    for (size_t index = 0; index < count; index++) blocks += files[index].blocks;
    if (blocks > most_blocks) {
        qsort(files, count, sizeof *files, first_to_go);
        for (size_t index = 0; index < count && blocks > most_blocks - most_blocks / 8; index++) {
            unlinkat(folder, files[index].name, 0);
            blocks -= files[index].blocks;
        }
    }
    free(files);
    return blocks;
}

void cache_size_add(int folder, size_t bytes) {
    static const char marks[256];
    uint64_t limit = 0;
    if (cache_size_limit(&limit, NULL) != LL_OK) return;
    int tally = openat(folder, tally_name, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    uint64_t added = blocks_of(bytes);
    struct stat facts;
    bool is_known = added <= sizeof marks && write_whole(tally, marks, added) && fstat(tally, &facts) == 0 &&
                    (uint64_t)facts.st_size > added;
    if (!is_known || (uint64_t)facts.st_size > limit / BLOCK_BYTES) {
        uint64_t blocks = count_and_evict(folder, limit / BLOCK_BYTES);
        if (ftruncate(tally, (off_t)blocks) != 0) unlinkat(folder, tally_name, 0);
    }
    if (tally >= 0) close(tally);
}
