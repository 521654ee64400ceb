/* This host's part of the directory: for each key, the value that won and the hosts that hold it. */
#pragma once

#include "store/cluster/peers/wire.h"

/* All zeroes is an empty one. A slot with no holder is free. */
typedef struct {
    PeerItem *slots;
    size_t slot_count, count;
} Directory;

const PeerItem *directory_find(const Directory *directory, Fingerprint fingerprint);
/* Notes that `holder` has the value. Null if the key has another, or too many holders, or memory has run out. */
const PeerItem *directory_add(Directory *directory, const PeerItem *value, unsigned holder);
void directory_withdraw(Directory *directory, const PeerItem *value, unsigned holder);
void directory_remove(Directory *directory, Fingerprint fingerprint);
void directory_forget_holder(Directory *directory, unsigned holder);
void directory_clear(Directory *directory);

bool item_has_holder(const PeerItem *item, unsigned holder);
