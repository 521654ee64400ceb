#pragma once

#include "collective/step.h"

/* An all-gather of bytes in place, as further steps of a call that has begun. */
ll_status share_parts(Steps *steps, const ll_span *parts);
