/* Hand-written helpers for generated code, from source files that the build embeds.
 *
 * Blank lines part a file's helpers, and each comes after those that it uses. A helper's name is its first word that is
 * followed by `(` or ` {`, and does not start with an underscore. */
#pragma once

#include "base/arena.h"

extern const char c_library[], cuda_library[]; /* c/library.inc and cuda/library.cu */

/* Those that the text names, and those that they name in turn. */
const char *helpers_used_by(Arena *arena, const char *library, const char *text);
/* A function marked PATTERN is never among them. This gives what is between its braces, for a caller that defines it
 * anew for each type; or null if there is none. */
const char *helper_body(Arena *arena, const char *library, const char *name);
/* Moves to the next word outside comments and strings, and gives its length; 0 at the end. */
size_t next_word(const char **cursor);
