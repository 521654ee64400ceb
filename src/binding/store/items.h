/* Python's lists as the store's items. */
#pragma once

#include "binding/binding.h"
#include "lowland/store.h"
#include "store/protocol/buffer.h"

typedef struct {
    ll_store_item *items;
    size_t count;
    PyObject *keys; /* a tuple, which keeps them alive while the GIL is released */
    StoreBuffer pieces;
} Items;

/* Each returns false with an exception set. Start from all zeroes, and call items_free in any case. */
bool items_from_keys(Items *items, PyObject *keys);
bool items_from_addresses(Items *items, PyObject *addresses);
bool items_add_sizes(Items *items, PyObject *sizes);
/* For each item, an address and a size or, unless `most_pieces` is 0, a sequence of 1 to that many of each. */
bool items_add_pieces(Items *items, PyObject *starts, PyObject *sizes, Py_ssize_t most_pieces);
void items_free(Items *items);
