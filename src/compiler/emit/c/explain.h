/* Says what each site of a kernel became. */
#pragma once

#include "compiler/emit/c/vector/lanes.h"
#include "compiler/emit/scalar.h"
#include "lowland/source.h"

/* In the form of ll_compiled's explanation. Call once the source is whole, since it may define more helpers. */
const char *explain(Emitter *emitter, ll_target target, const Lane *lanes, bool plain);
