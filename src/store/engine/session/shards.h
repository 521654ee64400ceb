/* Several processes may each write a part of one value, as the ranks of a context-parallel model do. Each writes into
 * space of its own, so a whole value never mixes two writers' bytes. A value with gaps, though, is not published while
 * others are still writing its key: its ranges are merged, and the last writer to finish publishes them all. */
#pragma once

#include "store/engine/session/answer.h"

/* Groups a new lasting reservation with the others of its key and size, if there are any. False without memory. */
bool shards_join(const Cache *cache, Hold *hold);
Progress handle_merge(Handling *handling);
