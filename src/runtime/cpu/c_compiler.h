/* The user's C compiler, which turns generated C into a shared object. */
#pragma once

#include "lowland/source.h"
#include "runtime/cache.h"

typedef struct {
    char program[PATH_MAX];
    char options[1024]; /* the words after the program in LOWLAND_CC or CC, as in "ccache gcc" */
} CCompiler;

/* LOWLAND_CC, else CC, else the first of cc, gcc and clang on PATH. Starts no process. */
ll_status c_compiler_find(CCompiler *compiler, ll_error *error);

/* The bytes of `source` as a shared object, from the cache or else from the compiler. */
ll_status c_compiler_build(const ll_source *source, Bytes *object, ll_error *error);
