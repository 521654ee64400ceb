#include "store/cluster/directory/directory.h"

#include <stdlib.h>

enum { FIRST_SLOTS = 256 };

bool item_has_holder(const PeerItem *item, unsigned holder) {
    for (unsigned index = 0; index < item->holder_count; index++)
        if (item->holders[index] == holder) return true;
    return false;
}

/* The key's slot, or the free one where it would go. */
static PeerItem *probe(const Directory *directory, Fingerprint print) {
    for (size_t index = print.second;; index++) {
        PeerItem *slot = &directory->slots[index & (directory->slot_count - 1)];
        if (!slot->holder_count || same_fingerprint(slot->print, print)) return slot;
    }
}

static PeerItem *find(const Directory *directory, Fingerprint print) {
    PeerItem *slot = directory->count ? probe(directory, print) : NULL;
    return slot && slot->holder_count ? slot : NULL;
}

const PeerItem *directory_find(const Directory *directory, Fingerprint print) { return find(directory, print); }

static bool grow(Directory *directory) {
    Directory larger = {.slot_count = directory->slot_count ? 2 * directory->slot_count : FIRST_SLOTS,
                        .count = directory->count};
    if (!(larger.slots = calloc(larger.slot_count, sizeof *larger.slots))) return false;
    for (size_t index = 0; index < directory->slot_count; index++)
        if (directory->slots[index].holder_count)
            *probe(&larger, directory->slots[index].print) = directory->slots[index];
    free(directory->slots);
    *directory = larger;
    return true;
}

const PeerItem *directory_add(Directory *directory, const PeerItem *value, unsigned holder) {
    if (directory->count >= directory->slot_count / 4 * 3 && !grow(directory)) return NULL;
    PeerItem *slot = probe(directory, value->print);
    if (!slot->holder_count) {
        *slot = (PeerItem){value->print, value->id, value->value_bytes, value->address};
        directory->count++;
    }
    if (slot->id != value->id) return NULL;
    if (item_has_holder(slot, holder)) return slot;
    if (slot->holder_count == MAX_HOLDERS) return NULL;
    slot->holders[slot->holder_count++] = (uint16_t)holder;
    return slot;
}

static void vacate(Directory *directory, PeerItem *slot) {
    size_t mask = directory->slot_count - 1, gap = (size_t)(slot - directory->slots);
    for (size_t distance = 1; (slot = &directory->slots[(gap + distance) & mask])->holder_count; distance++) {
        if (((gap + distance - slot->print.second) & mask) < distance) continue; /* the gap is before its home */
        directory->slots[gap] = *slot;
        gap = (gap + distance) & mask;
        distance = 0;
    }
    directory->slots[gap].holder_count = 0;
    directory->count--;
}

/* Says whether the slot has changed. */
static bool drop_holder(Directory *directory, PeerItem *slot, unsigned holder) {
    for (unsigned index = 0; index < slot->holder_count; index++) {
        if (slot->holders[index] != holder) continue;
        slot->holders[index] = slot->holders[--slot->holder_count];
        if (!slot->holder_count) vacate(directory, slot);
        return true;
    }
    return false;
}

void directory_withdraw(Directory *directory, const PeerItem *value, unsigned holder) {
    PeerItem *slot = find(directory, value->print);
    if (slot && slot->id == value->id) drop_holder(directory, slot, holder);
}

void directory_remove(Directory *directory, Fingerprint print) {
    PeerItem *slot = find(directory, print);
    if (slot) vacate(directory, slot);
}

void directory_forget_holder(Directory *directory, unsigned holder) {
    for (size_t index = 0; index < directory->slot_count; index++)
        while (drop_holder(directory, &directory->slots[index], holder)) continue;
}

void directory_clear(Directory *directory) {
    free(directory->slots);
    *directory = (Directory){0};
}
