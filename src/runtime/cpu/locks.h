/* The table of locks that makes all kernels' atomics atomic to each other. */
#pragma once

/* Points a loaded kernel at the table, if it has atomics. */
void locks_share(void *library);

/* After a thread has left a kernel part-way. */
void locks_free_those_of(const void *scratch);
