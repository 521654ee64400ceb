/* Finds out what a caller's pointer points at. A bad one is an error, not a crash. */
#pragma once

#include "lowland/store.h"

enum { STORE_HOST = -1, LOCATOR_REGIONS = 256 };

typedef struct {
    uintptr_t start, end;
    int device; /* a GPU's number, or STORE_HOST */
} StoreRegion;

/* Good for one call of the library, since memory may be unmapped between calls. */
typedef struct {
    bool writes;
    int maps_fd; /* -1 where the kernel cannot be asked about one mapping */
    size_t found, last;
    StoreRegion regions[LOCATOR_REGIONS];
} StoreLocator;

void store_locator_init(StoreLocator *locator, bool writes);
ll_status store_locate(StoreLocator *locator, ll_store_piece piece, int *device, ll_error *error);
/* For the child of a fork. */
void store_locator_forget_process(void);
