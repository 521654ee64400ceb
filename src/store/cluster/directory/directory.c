#include "store/cluster/directory/directory.h"

#include <stdlib.h>

enum { FIRST_SLOTS = 256 };

bool item_has_holder(const PeerItem *item, unsigned holder) {
    for (unsigned index = 0; index < item->holder_count; index++)
        if (item->holders[index] == holder) return true;
    return false;
}

/* The key's slot, or the free one where it would go. */
static PeerItem *probe(const Directory *directory, Fingerprint fingerprint) {
    for (size_t index = fingerprint.second;; index++) {
        PeerItem *slot = &directory->slots[index & (directory->slot_count - 1)];
        if (!slot->holder_count || same_fingerprint(slot->fingerprint, fingerprint)) return slot;
    }
}

static PeerItem *find(const Directory *directory, Fingerprint fingerprint) {
    PeerItem *slot = directory->count ? probe(directory, fingerprint) : NULL;
    return slot && slot->holder_count ? slot : NULL;
}

const PeerItem *directory_find(const Directory *directory, Fingerprint fingerprint) {
    return find(directory, fingerprint);
}

static bool grow(Directory *directory) {
    Directory larger = {.slot_count = directory->slot_count ? 2 * directory->slot_count : FIRST_SLOTS,
                        .count = directory->count};
    if (!(larger.slots = calloc(larger.slot_count, sizeof *larger.slots))) return false;
    for (size_t index = 0; index < directory->slot_count; index++)
        if (directory->slots[index].holder_count)
            *probe(&larger, directory->slots[index].fingerprint) = directory->slots[index];
    free(directory->slots);
    *directory = larger;
    return true;
}

const PeerItem *directory_add(Directory *directory, const PeerItem *value, unsigned holder) {
    if (directory->count >= directory->slot_count / 4 * 3 && !grow(directory)) return NULL;
    PeerItem *slot = probe(directory, value->fingerprint);
    if (!slot->holder_count) {
        *slot = (PeerItem){value->fingerprint, value->id, value->value_bytes, value->address};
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
        bool hashes_past_gap = ((gap + distance - slot->fingerprint.second) & mask) < distance;
        if (hashes_past_gap) continue;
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
    PeerItem *slot = find(directory, value->fingerprint);
    if (slot && slot->id == value->id) drop_holder(directory, slot, holder);
}

void directory_remove(Directory *directory, Fingerprint fingerprint) {
    PeerItem *slot = find(directory, fingerprint);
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
