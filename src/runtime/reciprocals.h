/* The arguments that spare a kernel its divisions; lowland/source.h has their contract. */
#pragma once

#include "lowland/source.h"

/* Reads the kernel's own `count` arguments, and writes after them. */
void append_reciprocals(uint64_t *arguments, uint32_t count, const ll_divisor *divisors, uint32_t divisor_count);
