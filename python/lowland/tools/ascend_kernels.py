"""The kernels that Triton-Ascend ships."""

from typing import Annotated, Any

from lowland import language as tl
from lowland.jit import jit

Constant = Annotated[int, tl.constexpr]


@jit
def gather_2d_simd(
    src_ptr: Any,
    idx_ptr: Any,
    out_ptr: Any,
    M: Constant,
    N: Constant,
    K: Constant,
    XBLOCK: Constant,
    XBLOCK_SUB: Constant,
) -> None:
    """out[m, k] = src[m, idx[m, k]], with XBLOCK rows to a program."""
    first = tl.program_id(0).to(tl.int64) * XBLOCK
    for row in range(first, tl.minimum(first + XBLOCK, M)):
        at = row * K + tl.arange(0, K)
        column = tl.load(idx_ptr + at)
        column = tl.where(column < 0, column + N, column)
        tl.store(out_ptr + at, tl.load(src_ptr + row * N + column, mask=(column >= 0) & (column < N)))
