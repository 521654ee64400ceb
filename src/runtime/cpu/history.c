#include "runtime/cpu/history.h"

#include <stdlib.h>

static int longest_first(const void *left, const void *right) {
    uint64_t first = *(const uint64_t *)left, second = *(const uint64_t *)right;
    return (first < second) - (first > second);
}

bool history_open(History *history, int count, bool *uneven) {
    if (atomic_exchange(&history->in_use, true)) return false;
    *uneven = false;
    if (count == history->count) {
        qsort(history->entries, (size_t)count, sizeof *history->entries, longest_first);
        /* Quartiles, so that one interrupted program does not cost the others their warm caches. */
        *uneven = history->entries[count / 4] >> 32 > 2 * (history->entries[count - 1 - count / 4] >> 32);
    } else {
        free(history->entries);
        history->entries = malloc((size_t)count * sizeof *history->entries);
        history->count = history->entries ? count : 0;
    }
    for (int turn = 0; turn < history->count && !*uneven; turn++) history->entries[turn] = (uint64_t)turn;
    if (history->count) return true;
    history_close(history);
    return false;
}

void history_close(History *history) { atomic_store(&history->in_use, false); }
void history_free(History *history) { free(history->entries); }
