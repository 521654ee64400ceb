/* The kernels that have been queued, so that a fault can name its suspects and Ctrl-C can stop them. */
#pragma once

#include "lowland/runtime.h"

/* One loaded kernel's place in it. */
typedef struct RosterEntry {
    struct RosterEntry *next, **link;
    const void *_Atomic label;
    _Atomic uint64_t last_launch;
    _Atomic int last_device;
} RosterEntry;

void roster_add(RosterEntry *entry);
void roster_remove(RosterEntry *entry);
/* Lets the current GPU see requests to stop. Gives a CUresult. */
int roster_share_requests(int device);
/* Just before a launch is queued. */
void roster_note_launch(RosterEntry *entry, const ll_launch *launch, ll_cuda_header *header);
