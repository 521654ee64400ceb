"""Inline PTX. Only a lone approximation of a maths function is understood, and the function itself stands for it."""

import re
from collections.abc import Callable
from typing import Any

from lowland.language import math
from lowland.language.dtypes import float32
from lowland.language.values import as_tuple, builtin, tensor, to_tensor

_FUNCTIONS: dict[str, Callable[[tensor], tensor]] = {
    "cos": math.cos,
    "ex2": math.exp2,
    "lg2": math.log2,
    "rcp": lambda x: 1 / x,
    "rsqrt": math.rsqrt,
    "sin": math.sin,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
}
_APPROXIMATION = re.compile(r"[\s{]*(\w+)\.approx(?:\.ftz)?\.f32\s+\$0\s*,\s*\$1\s*;?[\s}]*")


@builtin
def inline_asm_elementwise(asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int) -> Any:
    instruction = _APPROXIMATION.fullmatch(asm)
    operands = tuple(map(to_tensor, as_tuple(args)))
    is_fp32 = [operand.dtype for operand in operands] == list(as_tuple(dtype)) == [float32]
    if not instruction or instruction[1] not in _FUNCTIONS or not is_fp32 or pack != 1:
        raise NotImplementedError(
            f"inline assembly is not supported, but for one `.approx.f32` of {', '.join(_FUNCTIONS)} on fp32: "
            "write the operation with tl or libdevice functions"
        )
    result = _FUNCTIONS[instruction[1]](operands[0])
    return (result,) if isinstance(dtype, tuple) else result
