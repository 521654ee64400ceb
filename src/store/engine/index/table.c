#include "store/engine/index/table.h"

#include <string.h>
#include <sys/mman.h>

enum { FIRST_SLOTS = 1024 };

static uint64_t fold(uint64_t left, uint64_t right) {
    __uint128_t product = (__uint128_t)left * right;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t table_hash(uint64_t seed, const char *text, size_t bytes) {
    const uint64_t odd = 0x9e3779b97f4a7c15U, mask = seed * odd;
    uint64_t state = seed + bytes, words[2] = {0};
    if (bytes < sizeof words) {
        for (size_t index = 0; index < bytes; index++)
            words[index / 8] = words[index / 8] << 8 | (unsigned char)text[index];
    } else {
        for (size_t done = 0; done + sizeof words < bytes; done += sizeof words) {
            memcpy(words, text + done, sizeof words);
            state = fold(words[0] ^ mask, words[1] ^ state);
        }
        memcpy(words, text + bytes - sizeof words, sizeof words);
    }
    return fold(fold(words[0] ^ mask, words[1] ^ state), odd);
}

static bool make_slots(Table *table, size_t count) {
    size_t bytes = count * sizeof(TableSlot);
    void *slots = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slots == MAP_FAILED) return false;
    madvise(slots, bytes, MADV_HUGEPAGE);
    *table = (Table){.slots = slots, .mask = count - 1};
    return true;
}

bool table_init(Table *table) { return make_slots(table, FIRST_SLOTS); }

void table_destroy(Table *table) {
    if (table->slots) munmap(table->slots, (table->mask + 1) * sizeof(TableSlot));
    *table = (Table){0};
}

static void place(Table *table, TableSlot slot) {
    size_t index = slot.hash & table->mask;
    while (table->slots[index].entry) index = (index + 1) & table->mask;
    table->slots[index] = slot;
    table->count++;
}

bool table_add(Table *table, Entry *entry) {
    if (table->count >= table->mask / 4 * 3) {
        Table old = *table;
        if (!make_slots(table, 2 * (old.mask + 1))) return false;
        for (size_t index = 0; index <= old.mask; index++)
            if (old.slots[index].entry) place(table, old.slots[index]);
        table_destroy(&old);
    }
    place(table, (TableSlot){entry, entry->hash});
    return true;
}

void table_remove(Table *table, const Entry *entry) {
    size_t gap = entry->hash & table->mask;
    while (table->slots[gap].entry != entry) gap = (gap + 1) & table->mask;
    /* Each later slot of the run moves into the gap, unless that would put it before the slot it hashes to. */
    for (size_t index = (gap + 1) & table->mask; table->slots[index].entry; index = (index + 1) & table->mask) {
        if (((index - table->slots[index].hash) & table->mask) < ((index - gap) & table->mask)) continue;
        table->slots[gap] = table->slots[index];
        gap = index;
    }
    table->slots[gap] = (TableSlot){0};
    table->count--;
}

Entry *table_next_with_hash(const Table *table, uint32_t hash, size_t *probes) {
    for (;;) {
        const TableSlot *slot = &table->slots[(hash + (*probes)++) & table->mask];
        if (!slot->entry || slot->hash == hash) return slot->entry;
    }
}

Entry *table_next(const Table *table, Key key, size_t *probes) {
    for (Entry *entry; (entry = table_next_with_hash(table, key.hash, probes));)
        if (entry->key_bytes == key.bytes && !memcmp(entry->key, key.text, key.bytes)) return entry;
    return NULL;
}

void table_prefetch_entry(const Table *table, Key key) {
    const char *entry = (const char *)table_next_with_hash(table, key.hash, &(size_t){0});
    if (!entry) return;
    size_t last = offsetof(Entry, key) + key.bytes - 1;
    for (size_t offset = 0; offset < last; offset += 64) __builtin_prefetch(entry + offset);
    __builtin_prefetch(entry + last);
}
