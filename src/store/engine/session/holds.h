/* The pins that one session owns, by number. They end when the session does. */
#pragma once

#include "store/engine/session/service.h"

/* The sessions that are writing one key in steps at the same time. shards.h says why they matter. */
typedef struct {
    unsigned count;
    bool abandoned; /* one of them has ended without a merge */
    Entry *merged;  /* pinned: all that the finished ones have written. Null until one has */
} Writers;

typedef struct {
    Entry *entry;     /* null once it has expired */
    Writers *writers; /* or null */
    uint64_t expiry_ns;
    uint32_t next_spare;
    bool in_use, writes, lasting;
} Hold;

typedef struct {
    Hold *slots; /* number 0 is never given */
    uint32_t count, capacity, spare;
    Link lessee; /* among the service's; all zeroes until the first lease */
} Holds;

/* Makes sure that the next holds_add succeeds. False at the limit. */
bool holds_prepare(Holds *holds);
uint32_t holds_add(Holds *holds, Service *service, Entry *entry, bool writes, bool lasting);
/* Null if the session has no hold of that number. */
Hold *holds_find(const Holds *holds, uint64_t number);
void holds_drop(Holds *holds, Service *service, Hold *hold);
void holds_leave_writers(Hold *hold, Service *service);
/* Unpins what has expired, and brings the service's `next_expiry_ns` down to the rest. Only a hold for reading can
 * expire, and the reader checks its clock after each copy. */
void holds_expire(Holds *holds, Service *service, uint64_t now_ns);
/* Ends all holds but, if `keep_writes`, those for writing, whose keys are freed at once. Says whether any are left. */
bool holds_end(Holds *holds, Service *service, bool keep_writes);
