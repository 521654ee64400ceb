#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 64 * 1024 };

struct ArenaBlock {
    ArenaBlock *older;
    size_t used, size;
    alignas(max_align_t) unsigned char bytes[];
};

static _Noreturn void exhausted(Arena *arena) {
    if (arena->on_exhaustion) longjmp(*arena->on_exhaustion, 1);
    abort();
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) exhausted(arena);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    ArenaBlock *block = arena->newest;
    if (!block || block->size - block->used < bytes) {
        size_t block_bytes = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        block = calloc(1, sizeof *block + block_bytes);
        if (!block) exhausted(arena);
        block->older = arena->newest;
        block->size = block_bytes;
        arena->newest = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *arena_grow(Arena *arena, void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity) return items;
    size_t larger = needed < 8 ? 16 : 2 * needed;
    void *copy = arena_alloc(arena, larger, size);
    if (items) memcpy(copy, items, *capacity * size);
    *capacity = larger;
    return copy;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        ArenaBlock *older = arena->newest->older;
        free(arena->newest);
        arena->newest = older;
    }
}

static void append_formatted(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char brief[256];
    size_t added = (size_t)vsnprintf(brief, sizeof brief, format, arguments);
    text->chars = arena_grow(text->arena, text->chars, &text->capacity, text->length + added + 1, 1);
    if (added < sizeof brief)
        memcpy(text->chars + text->length, brief, added + 1);
    else
        vsnprintf(text->chars + text->length, added + 1, format, again);
    va_end(again);
    text->length += added;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(text, format, arguments);
    va_end(arguments);
}

char *arena_printf(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    return text.chars;
}
