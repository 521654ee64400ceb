#pragma once

#include "lowland/store.h"

/* Starts a private daemon on the default socket and waits until it serves. It is no failure if another came first. */
ll_status store_launch(const ll_store_options *options, ll_error *error);
