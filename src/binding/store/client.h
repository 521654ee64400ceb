/* lowland._core.store.Client: each call of lowland/store.h as a method, which runs without the GIL. */
#pragma once

#include "binding/binding.h"

extern PyTypeObject store_client_type;
