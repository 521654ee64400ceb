#pragma once

#include "lowland/error.h"
#include "runtime/files.h"

/* dlopen for bytes in memory: what runs is what was verified, whatever happens to the cache or however it is mounted.
 */
/* With `visibly`, from a file that stays in the cache for debuggers and profilers, if it can. */
ll_status shared_object_open(const Bytes *object, bool visibly, void **handle, ll_error *error);
