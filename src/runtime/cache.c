#include "runtime/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "runtime/cache_size.h"
#include "runtime/supervisor.h"

/* An entry is this header and then its payload. The checksum covers the entry's name too, so a renamed one is void. */
typedef struct {
    char format[16];
    Digest checksum;
} Header;
static const char entry_format[16] = "lowland entry 1\n";

enum { NAME_BYTES = 96, LONGEST_NAP_US = 16000 };
/* A producer that is stopped rather than dead keeps its lock, so the others give up on it in the end. */
static const uint64_t longest_wait_ns = UINT64_C(60000000000);

typedef struct {
    int folder; /* negative where the cache cannot be used */
    char name[NAME_BYTES];
} Entry;

static CacheKey key_of_release(const char *release, const char *kind) {
    CacheKey key = {kind, sha256_start()};
    cache_key_add_text(&key, release);
    cache_key_add_text(&key, kind);
    return key;
}

CacheKey cache_key_start(const char *kind) { return key_of_release(ll_version(), kind); }

CacheKey cache_key_of_note(const char *name, size_t length) {
    CacheKey key = key_of_release("0.1.0", "note");
    cache_key_add(&key, name, length);
    return key;
}

void cache_key_add(CacheKey *key, const void *data, size_t size) {
    uint64_t length = size; /* so that no two lists of parts run together into the same bytes */
    sha256_add(&key->hash, &length, sizeof length);
    sha256_add(&key->hash, data, size);
}

void cache_key_add_text(CacheKey *key, const char *text) { cache_key_add(key, text, strlen(text)); }

/* Writes `path` followed by `tail`, with a leading ~ or ~user replaced as a shell does. */
static bool expand_home(const char *path, const char *tail, char *expanded, size_t size) {
    const char *home = "";
    char user[256], strings[4096];
    struct passwd record, *found = NULL;
    if (path[0] == '~') {
        int length = (int)strcspn(++path, "/");
        snprintf(user, sizeof user, "%.*s", length, path);
        path += length;
        home = length ? NULL : setting("HOME");
        if (length) getpwnam_r(user, &record, strings, sizeof strings, &found);
        if (!length && !home) getpwuid_r(geteuid(), &record, strings, sizeof strings, &found);
        if (found) home = found->pw_dir;
    }
    return home && (size_t)snprintf(expanded, size, "%s%s%s", home, path, tail) < size;
}

static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    mkdir(path, 0700);
}

static bool only_we_can_write(const struct stat *facts) {
    return facts->st_uid == geteuid() && !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

/* Everything later goes through the descriptor, so the folder that was checked is the folder that is used. */
static ll_status open_folder(char path[PATH_MAX], int *folder, ll_error *error) {
    const char *chosen = setting("TRITON_CACHE_DIR"), *home = setting("TRITON_HOME");
    const char *base = chosen ? chosen : home ? home : "~";
    char root[PATH_MAX - 32];
    path[0] = '\0';
    if (!expand_home(base, chosen ? "" : "/.triton/cache", root, sizeof root))
        return ll_fail(error, LL_NOT_FOUND, "cannot make a path of %s; set TRITON_CACHE_DIR", base);
    snprintf(path, PATH_MAX, "%s/lowland-%u", root, (unsigned)geteuid());

    struct stat facts;
    if (stat(root, &facts) == 0 && (facts.st_mode & S_IWOTH) && !(facts.st_mode & S_ISVTX))
        return ll_fail(error, LL_DENIED, "other users can write to %s; run chmod o-w on it", root);
    if (access(path, F_OK) != 0) make_folders(path);
    int opened = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0) return ll_fail_errno(error, errno, "cannot create or open %s", path);
    if (fstat(opened, &facts) != 0 || !only_we_can_write(&facts)) {
        close(opened);
        return ll_fail(error, LL_DENIED, "another user owns %s or can write to it; remove it", path);
    }
    *folder = opened;
    return LL_OK;
}

ll_status cache_locate(char path[PATH_MAX], ll_error *error) {
    int folder = -1;
    LL_TRY(open_folder(path, &folder, error));
    close(folder);
    return LL_OK;
}

static Entry open_entry(const CacheKey *key) {
    Entry entry = {.folder = -1};
    char path[PATH_MAX];
    open_folder(path, &entry.folder, NULL);
    Sha256 hash = key->hash;
    Digest digest = sha256_finish(&hash);
    for (size_t index = 0; index < sizeof digest.bytes; index++)
        snprintf(entry.name + 2 * index, 3, "%02x", digest.bytes[index]);
    snprintf(entry.name + 2 * sizeof digest.bytes, NAME_BYTES - 2 * sizeof digest.bytes, ".%s", key->kind);
    return entry;
}

static void close_entry(const Entry *entry) {
    if (entry->folder >= 0) close(entry->folder);
}

static Header header_for(const Entry *entry, const void *payload, size_t size) {
    Sha256 hash = sha256_start();
    sha256_add(&hash, entry->name, strlen(entry->name) + 1);
    sha256_add(&hash, payload, size);
    Header header = {.checksum = sha256_finish(&hash)};
    memcpy(header.format, entry_format, sizeof header.format);
    return header;
}

static bool read_entry(const Entry *entry, Bytes *bytes) {
    if (entry->folder < 0) return false;
    int file = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return false;
    struct stat facts;
    Bytes whole = {0};
    bool readable =
        fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && only_we_can_write(&facts) && read_whole(file, &whole);
    if (readable) futimens(file, NULL); /* eviction goes by this date */
    close(file);
    if (readable && whole.size >= sizeof(Header)) {
        size_t size = whole.size - sizeof(Header);
        Header expected = header_for(entry, whole.data + sizeof(Header), size);
        if (memcmp(&expected, whole.data, sizeof expected) == 0) {
            memmove(whole.data, whole.data + sizeof(Header), size + 1);
            *bytes = (Bytes){whole.data, size};
            return true;
        }
    }
    free(whole.data);
    return false;
}

/* No fsync: an entry that a crash leaves half-written fails its checksum. */
static bool write_entry(const Entry *entry, const void *data, size_t size) {
    if (entry->folder < 0) return false;
    char draft[2 * NAME_BYTES];
    snprintf(draft, sizeof draft, "%s.%d-%" PRIx64, entry->name, (int)getpid(), monotonic_ns());
    int file = openat(entry->folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    Header header = header_for(entry, data, size);
    bool whole = write_whole(file, &header, sizeof header) && write_whole(file, data, size);
    if (close(file) != 0 || !whole || renameat(entry->folder, draft, entry->folder, entry->name) != 0) {
        unlinkat(entry->folder, draft, 0);
        return false;
    }
    cache_size_add(entry->folder, sizeof header + size);
    return true;
}

bool cache_get(const CacheKey *key, Bytes *bytes) {
    Entry entry = open_entry(key);
    bool found = read_entry(&entry, bytes);
    close_entry(&entry);
    return found;
}

bool cache_put(const CacheKey *key, const void *data, size_t size) {
    Entry entry = open_entry(key);
    bool stored = write_entry(&entry, data, size);
    close_entry(&entry);
    return stored;
}

/* LL_NOT_FOUND when producing the entry falls to us: we hold the lock, or cannot expect to. */
static ll_status wait_for_entry(const Entry *entry, int lock, Bytes *bytes, ll_error *error) {
    uint64_t deadline_ns = monotonic_ns() + longest_wait_ns;
    for (useconds_t nap_us = 500;; nap_us = nap_us < LONGEST_NAP_US ? 2 * nap_us : nap_us) {
        bool held_by_another = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (read_entry(entry, bytes)) return LL_OK;
        if (!held_by_another || monotonic_ns() > deadline_ns) return LL_NOT_FOUND;
        if (is_interrupted()) return ll_fail(error, LL_INTERRUPTED, "the wait for another's compile was interrupted");
        usleep(nap_us);
    }
}

static ll_status produce_once(const Entry *entry, const CacheKey *key, CacheProducer *produce, void *context,
                              Bytes *bytes, ll_error *error) {
    char lock_name[2 * NAME_BYTES];
    snprintf(lock_name, sizeof lock_name, "%s.lock", entry->name);
    int lock =
        entry->folder < 0 ? -1 : openat(entry->folder, lock_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    ll_status status = lock < 0 ? LL_NOT_FOUND : wait_for_entry(entry, lock, bytes, error);
    bool is_anothers = status == LL_INTERRUPTED;
    if (status == LL_NOT_FOUND) {
        status = produce(context, bytes, error);
        if (status == LL_OK) cache_put(key, bytes->data, bytes->size); /* by path: the folder may have been deleted */
    }
    if (lock >= 0) {
        if (!is_anothers) unlinkat(entry->folder, lock_name, 0);
        flock(lock, LOCK_UN); /* closing is not enough if another thread has forked meanwhile */
        close(lock);
    }
    return status;
}

ll_status cache_fetch(const CacheKey *key, CacheProducer *produce, void *context, Bytes *bytes, ll_error *error) {
    Entry entry = open_entry(key);
    ll_status status = read_entry(&entry, bytes) ? LL_OK : produce_once(&entry, key, produce, context, bytes, error);
    close_entry(&entry);
    return status;
}
