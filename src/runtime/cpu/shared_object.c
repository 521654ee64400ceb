#include "runtime/cpu/shared_object.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "runtime/cache.h"
#include "runtime/cache_size.h"

/* Kernels are linked against nothing, and look for maths functions among the process's global symbols. */
static void share_libm(void) {
    dlopen("libm.so.6", RTLD_LAZY | RTLD_GLOBAL);
    dlopen("libmvec.so.1", RTLD_LAZY | RTLD_GLOBAL);
}

/* dlopen hands back any loaded object of the same name, and descriptor numbers come round again. So each load spells
 * its path differently, with the bits of its serial number as "/" and "/.". */
static void *open_from_memory(const Bytes *object, uint64_t serial) {
    int file = memfd_create("lowland-kernel", MFD_CLOEXEC);
    if (file < 0) return NULL;
    char path[192], *end = stpcpy(path, "/proc/self/fd");
    for (; serial; serial >>= 1) end = stpcpy(end, serial & 1 ? "/." : "/");
    snprintf(end, 16, "/%d", file);
    void *handle = write_whole(file, object->data, object->size) ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    close(file);
    return handle;
}

/* For systems without /proc, or that forbid executable memory files. */
static void *open_from_file(const Bytes *object, uint64_t serial, int place) {
    char folder[TEMPORARY_PATH_MAX], path[PATH_MAX];
    if (!make_temporary_folder(place, folder)) return NULL;
    snprintf(path, sizeof path, "%s/kernel-%" PRIu64 ".so", folder, serial);
    void *handle = write_file(path, object->data, object->size) ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    remove_temporary_folder(folder);
    return handle;
}

/* The file is written anew, since nothing checks what is there. */
static void *open_visibly(const Bytes *object) {
    char folder[PATH_MAX], path[2 * PATH_MAX], fresh[2 * PATH_MAX];
    if (cache_locate(folder, NULL) != LL_OK) return NULL;
    Sha256 hash = sha256_start();
    sha256_add(&hash, object->data, object->size);
    uint64_t digest[4];
    memcpy(digest, sha256_finish(&hash).bytes, sizeof digest);
    snprintf(path, sizeof path, "%s/kernel-%016" PRIx64 "%016" PRIx64 ".so", folder, digest[0], digest[1]);
    snprintf(fresh, sizeof fresh, "%s/kernel-XXXXXX", folder);
    int file = mkostemp(fresh, O_CLOEXEC);
    if (file < 0) return NULL;
    bool placed = write_whole(file, object->data, object->size) && rename(fresh, path) == 0;
    close(file);
    if (!placed) unlink(fresh);
    void *handle = placed ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    int opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened >= 0) cache_size_add(opened, object->size), close(opened);
    return handle;
}

ll_status shared_object_open(const Bytes *object, bool visibly, void **handle, ll_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Atomic uint64_t loads;
    pthread_once(&once, share_libm);
    uint64_t serial = atomic_fetch_add(&loads, 1);
    *handle = visibly ? open_visibly(object) : NULL;
    if (!*handle) *handle = open_from_memory(object, serial);
    for (int place = 0; !*handle && place < TEMPORARY_PLACES; place++) *handle = open_from_file(object, serial, place);
    if (*handle) return LL_OK;
    const char *reason = dlerror();
    return ll_fail(error, LL_SYSTEM, "cannot load the compiled kernel: %s", reason ? reason : strerror(errno));
}
