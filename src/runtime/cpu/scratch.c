#include "runtime/cpu/scratch.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

enum { PAGE_BYTES = 4096 };

static _Thread_local Scratch own;
static pthread_key_t release_at_exit;

static void release(void *scratch) {
    free(((Scratch *)scratch)->memory);
    *(Scratch *)scratch = (Scratch){0};
}

static void create_key(void) { pthread_key_create(&release_at_exit, release); }

void *thread_scratch(size_t size) {
    if (size < own.size) return own.memory;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    pthread_setspecific(release_at_exit, &own);
    release(&own);
    size_t rounded = (size / PAGE_BYTES + 1) * PAGE_BYTES;
    own.memory = size < SIZE_MAX / 2 ? aligned_alloc(PAGE_BYTES, rounded) : NULL;
    own.size = own.memory ? rounded : 0;
    return own.memory;
}

Scratch scratch_set_aside(void) {
    Scratch kept = own;
    own = (Scratch){0};
    return kept;
}

void scratch_take_back(Scratch kept) {
    release(&own);
    own = kept;
}
