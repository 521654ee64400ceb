/* Memory that is freed all at once. */
#pragma once

#include <setjmp.h>
#include <stddef.h>

typedef struct ArenaBlock ArenaBlock;

/* Zero it to start. With `on_exhaustion` set, a failed allocation jumps there, so callers need not check each one. */
typedef struct {
    ArenaBlock *newest;
    jmp_buf *on_exhaustion;
} Arena;

/* Zeroed and aligned for any type. Aborts if memory runs out while `on_exhaustion` is unset. */
__attribute__((returns_nonnull)) void *arena_alloc(Arena *arena, size_t count, size_t size);
#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

/* Returns `items`, or a larger copy of it, with room for at least `needed`. */
__attribute__((returns_nonnull)) void *arena_grow(Arena *arena, void *items, size_t *capacity, size_t needed,
                                                  size_t size);

__attribute__((format(printf, 2, 3), returns_nonnull)) char *arena_printf(Arena *arena, const char *format, ...);

void arena_free(Arena *arena);

/* A string that grows in an arena. Start with `(Text){.arena = arena}`. */
typedef struct {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

__attribute__((format(printf, 2, 3))) void text_printf(Text *text, const char *format, ...);
static inline const char *text_string(const Text *text) { return text->chars ? text->chars : ""; }
