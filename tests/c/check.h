/* What every C test needs: checks that say where they failed, and seeded random numbers. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "lowland/error.h"

static inline _Noreturn void check_failed(const char *file, int line, const char *what, const char *detail) {
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, what, detail);
    abort();
}

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, ""))
#define CHECK_OK(call, error) ((call) == LL_OK ? (void)0 : check_failed(__FILE__, __LINE__, #call, (error)->message))

/* SplitMix64. */
static inline uint64_t next_random(uint64_t *state) {
    uint64_t bits = (*state += 0x9e3779b97f4a7c15U);
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}
