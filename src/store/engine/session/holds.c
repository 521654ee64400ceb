#include "store/engine/session/holds.h"

#include <stdlib.h>

enum { MAX_HOLDS = 1 << 22 };

bool holds_prepare(Holds *holds) {
    if (holds->spare || holds->count < holds->capacity) return true;
    uint32_t capacity = holds->capacity ? 2 * holds->capacity : 64;
    Hold *slots = capacity <= MAX_HOLDS ? realloc(holds->slots, capacity * sizeof *slots) : NULL;
    if (!slots) return false;
    holds->slots = slots;
    holds->capacity = capacity;
    if (!holds->count) slots[holds->count++] = (Hold){0};
    return true;
}

uint32_t holds_add(Holds *holds, Service *service, Entry *entry, bool writes, bool lasting) {
    uint32_t number = holds->spare ? holds->spare : holds->count++;
    if (holds->spare) holds->spare = holds->slots[number].next_spare;
    holds->slots[number] = (Hold){entry, .expiry_ns = UINT64_MAX, .in_use = true, .writes = writes, .lasting = lasting};
    cache_pin(&service->cache, entry);
    if (!lasting) service->brief_bytes += heap_footprint(entry->value_bytes);
    if (lasting && !writes && !holds->lessee.next) list_append(&service->lessees, &holds->lessee);
    return number;
}

Hold *holds_find(const Holds *holds, uint64_t number) {
    return number < holds->count && holds->slots[number].in_use ? &holds->slots[number] : NULL;
}

void holds_leave_writers(Hold *hold, Service *service) {
    Writers *writers = hold->writers;
    hold->writers = NULL;
    if (--writers->count) return;
    if (writers->merged) cache_unpin(&service->cache, writers->merged);
    free(writers);
}

static void unpin(Service *service, Hold *hold) {
    if (!hold->entry) return;
    if (hold->writers) {
        hold->writers->abandoned = true;
        holds_leave_writers(hold, service);
    }
    if (!hold->lasting) service->brief_bytes -= heap_footprint(hold->entry->value_bytes);
    cache_unpin(&service->cache, hold->entry);
    hold->entry = NULL;
}

void holds_drop(Holds *holds, Service *service, Hold *hold) {
    unpin(service, hold);
    *hold = (Hold){.next_spare = holds->spare};
    holds->spare = (uint32_t)(hold - holds->slots);
}

void holds_expire(Holds *holds, Service *service, uint64_t now_ns) {
    for (uint32_t number = holds->count; number-- > 0;) {
        Hold *hold = &holds->slots[number];
        if (!hold->entry) continue;
        if (hold->expiry_ns <= now_ns)
            unpin(service, hold);
        else if (hold->expiry_ns < service->next_expiry_ns)
            service->next_expiry_ns = hold->expiry_ns;
    }
}

bool holds_end(Holds *holds, Service *service, bool keep_writes) {
    bool kept = false;
    for (uint32_t number = holds->count; number-- > 0;) {
        Hold *hold = &holds->slots[number];
        if (hold->entry && hold->writes && keep_writes) {
            cache_remove(&service->cache, hold->entry);
            kept = true;
        } else {
            unpin(service, hold);
        }
    }
    if (kept) return true;
    if (holds->lessee.next) list_remove(&holds->lessee);
    free(holds->slots);
    *holds = (Holds){0};
    return false;
}
