/* A thread's private copies of the memory that a kernel keeps adding to. They are described by the `ll_sum_window`s at
 * the start of its scratch. */
#pragma once

#include "lowland/source.h"

/* For scratch that starts with zeros. */
void windows_start(void *scratch, uint32_t count);

/* Adds windows `first` to `end - 1` to the memory that they stand for. It may fault as a kernel does. */
ll_cpu_entry windows_close;

/* Frees what a fault has left. */
void windows_discard(void *scratch, uint32_t count);
