/* Lets the caller end a call that waits, or copies for long. */
#pragma once

#include "lowland/store.h"

enum { STORE_HEED_MS = 50, STORE_HEED_BYTES = 8 << 20 }; /* call store_heed at least this often */

/* LL_INTERRUPTED if the options' `interrupted` says so. A thread asks it no more than once in STORE_HEED_MS. */
ll_status store_heed(const ll_store_options *options, ll_error *error);
