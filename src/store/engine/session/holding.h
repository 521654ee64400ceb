/* The requests that take and end holds, and so need room in the pool. */
#pragma once

#include "store/engine/session/answer.h"

Progress handle_reserve(Handling *handling);
Progress handle_fetch(Handling *handling);
Progress handle_fetch_leased(Handling *handling);
/* A commit or a release. */
Progress handle_end_holds(Handling *handling);

/* The first pass of a fetch, for one item. */
void handler_hold_in_memory(const Handling *handling, Item *item, Entry *entry);
/* FULL, or STORE_BUSY if the room will be there once the copies now running have ended. */
void handler_settle_no_room(const Handling *handling, Item *item, uint64_t bytes);
