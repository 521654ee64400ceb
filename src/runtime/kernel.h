/* What a back end gives the runtime. Its own kernel struct starts with an ll_kernel. */
#pragma once

#include "lowland/runtime.h"

struct ll_kernel {
    /* Called with a grid that has at least one program, and at most INT64_MAX / 2. */
    ll_status (*launch)(ll_kernel *kernel, const ll_launch *launch, ll_error *error);
    void (*destroy)(ll_kernel *kernel);
};

ll_status cpu_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error);
/* Gives the file that a CPU kernel was loaded from, and its entry point's address there. Null for a GPU's. */
const char *cpu_kernel_file(const ll_kernel *kernel, uint64_t *entry_address);
ll_status cuda_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error);
