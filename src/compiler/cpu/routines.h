/* The helpers that lowered code calls by name. Each function defines one and returns the name of that definition. */
#pragma once

#include "compiler/emit/scalar.h"
#include "lowland/cpu.h"

/* dot(left, right, sum), with the call's constant row strides and sizes built in. */
const char *define_dot(Emitter *emitter, ll_isa isa, const Inst *call);
/* sort(row, spare row, length, descending) */
const char *define_sort(Emitter *emitter, const Inst *call);
/* transpose(from, to, from's row stride, to's row stride, from's rows, from's columns); both at least 16 bytes long */
const char *define_transpose(Emitter *emitter, const Inst *call);
