/* NVRTC, which turns generated CUDA C into a cubin. It is opened at first use, and needs no GPU. */
#pragma once

#include "lowland/source.h"
#include "runtime/cache.h"

typedef struct {
    char path[PATH_MAX];
    int major, minor;
} NvrtcFacts;

/* Names a folder of Python packages, where NVIDIA's wheels may have put NVRTC. */
void nvrtc_add_package_folder(const char *folder);

/* LOWLAND_NVRTC, else the one that the process has loaded, else those of the package folders, CUDA_HOME and the system.
 */
ll_status nvrtc_find(NvrtcFacts *facts, ll_error *error);

/* The cubin of `source`, from the cache or else from NVRTC. */
ll_status nvrtc_build(const ll_source *source, Bytes *cubin, ll_error *error);
