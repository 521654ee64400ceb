/* A private cache folder, and small kernels to put in it. */
#pragma once

#include <ftw.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "lowland/runtime.h"
#include "runtime/files.h"

#define ENTRY_HEAD "unsigned entry(const unsigned long *slots, const int *grid, long first, long end, void *scratch) "

static char sandbox[TEMPORARY_PATH_MAX];

/* Valid until the call after next. */
static inline const char *in_sandbox(const char *name) {
    static char paths[2][PATH_MAX];
    static int turn;
    turn = !turn;
    snprintf(paths[turn], PATH_MAX, "%s/%s", sandbox, name);
    return paths[turn];
}

static inline void enter_sandbox(void) {
    CHECK(make_temporary_folder(0, sandbox));
    setenv("TRITON_CACHE_DIR", in_sandbox("cache"), 1);
}

static inline int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static inline void remove_tree(const char *path) { CHECK(nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0); }

static inline ll_source source_of(const char *text, size_t scratch_bytes) {
    return (ll_source){
        .target = {LL_BACKEND_CPU, ll_cpu_isa()}, .name = "entry", .text = text, .scratch_bytes = scratch_bytes};
}

static inline ll_kernel *load(const char *text, size_t scratch_bytes) {
    ll_source source = source_of(text, scratch_bytes);
    ll_kernel *kernel = NULL;
    ll_error error;
    CHECK_OK(ll_kernel_load(&source, &kernel, &error), &error);
    return kernel;
}

static inline bool ended_well(pid_t child) {
    int outcome = -1;
    return waitpid(child, &outcome, 0) == child && outcome == 0;
}
