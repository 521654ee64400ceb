/* The daemon as a process: its signals, its parent and its descriptors. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lowland/error.h"

/* Call it before any thread starts. `stop_fd` becomes readable with each request to stop, which `with_parent` makes of
 * the parent's exit too. */
ll_status process_prepare(bool with_parent, int *stop_fd, ll_error *error);
/* LL_INTERRUPTED if such a request is waiting. For the long steps of a start. */
ll_status process_check_stop(ll_error *error);

/* For any thread, when a call has failed with `failure`. If that is a lack of descriptors, counts it, logs it once a
 * minute, and fills `error`, which may be null. */
bool process_lacks_descriptors(int failure, ll_error *error);
/* The errno with which a new descriptor would fail, or 0. For libraries that do not pass theirs on. */
int process_try_descriptor(void);
uint64_t process_descriptor_shortages(void);
