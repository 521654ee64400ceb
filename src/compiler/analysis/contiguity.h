/* What the forms of a kernel's addresses will be, found before any of its code is written. */
#pragma once

#include "compiler/analysis/elements.h"
#include "compiler/analysis/forms.h"

enum { NO_AXIS = -1 };

/* Computes elements in a function that is thrown away, with an unknown for whatever is not arithmetic. */
typedef struct {
    Elements elements;
    Facts *tile_facts, facts;
    bool is_inside_load;
} Trial;

Trial *start_trial(const Function *tiles, Facts *tile_facts);

/* By the addresses of each access: the last axis along which they are consecutive, at least for most values of the
 * scalars; or NO_AXIS. This steers choices, and no result depends on it. */
const int8_t *find_contiguous_axes(const Function *tiles, Facts *tile_facts);
