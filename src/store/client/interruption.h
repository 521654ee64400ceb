/* Lets the caller end a call that waits, or copies for long. */
#pragma once

#include "lowland/store.h"

enum { STORE_INTERRUPT_MS = 50, STORE_INTERRUPT_BYTES = 8 << 20 }; /* call store_check_interrupt at least this often */

/* LL_INTERRUPTED if the options' `interrupted` says so. A thread asks it no more than once in STORE_INTERRUPT_MS. */
ll_status store_check_interrupt(const ll_store_options *options, ll_error *error);
