#include "runtime/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 32 * 1024, LARGEST_FILE_BYTES = 1 << 30 };

bool read_whole(int descriptor, Bytes *bytes) {
    Bytes whole = {0};
    for (size_t capacity = 0;;) {
        if (whole.size == capacity) {
            capacity = capacity ? 2 * capacity : FIRST_READ_BYTES;
            errno = EFBIG;
            unsigned char *larger = capacity <= LARGEST_FILE_BYTES ? realloc(whole.data, capacity) : NULL;
            if (!larger) break;
            whole.data = larger;
        }
        ssize_t count = read(descriptor, whole.data + whole.size, capacity - whole.size);
        if (count < 0 && errno != EINTR) break;
        if (count > 0) whole.size += (size_t)count;
        if (count == 0) {
            whole.data[whole.size] = 0;
            *bytes = whole;
            return true;
        }
    }
    free(whole.data);
    return false;
}

bool read_file(const char *path, Bytes *bytes) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    bool whole = read_whole(descriptor, bytes);
    close(descriptor);
    return whole;
}

bool write_whole(int descriptor, const void *data, size_t size) {
    for (size_t written = 0; written < size;) {
        ssize_t count = write(descriptor, (const char *)data + written, size - written);
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) written += (size_t)count;
    }
    return true;
}

bool write_file(const char *path, const void *data, size_t size) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0) return false;
    bool whole = write_whole(descriptor, data, size);
    return close(descriptor) == 0 && whole;
}

const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool make_temporary_folder(int place, char path[TEMPORARY_PATH_MAX]) {
    const char *chosen = setting("TMPDIR");
    const char *const places[TEMPORARY_PLACES] = {chosen ? chosen : "/tmp", "/dev/shm", chosen ? "/tmp" : "/var/tmp"};
    snprintf(path, TEMPORARY_PATH_MAX, "%s/lowland-XXXXXX", places[place]);
    return mkdtemp(path) != NULL;
}

void remove_temporary_folder(const char *path) {
    /* A killed compiler's child may still add a file in its last moment. */
    for (int attempt = 0; attempt < 3; attempt++) {
        DIR *folder = opendir(path);
        if (!folder) return;
        for (const struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
        closedir(folder);
        if (rmdir(path) == 0) return;
    }
}
