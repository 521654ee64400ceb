/* 64-bit Arm. C's own operators on 16 bytes are NEON's. */
#include "compiler/target/cpu/machine.h"

static const Choice choices[] = {{OP_FMA, BIT(LL_F32), OP_ARM_FMA_F32}, {OP_FMA, BIT(LL_F64), OP_ARM_FMA_F64}, {0}};

const Machine arm_neon = {.vector_bytes = 16, .accumulators = 24, choices};
