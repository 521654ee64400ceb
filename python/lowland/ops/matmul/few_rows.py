"""`F.linear` of a few rows of 16-bit floats on the CPU, as in decoding, where it is a matter of reading the weights.

The shim sends `mm` and `addmm` here when the rows are dense and the weights are a transposed dense matrix.
"""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.device import shim, startup
from lowland.jit import jit

tl: Any = lowland.language

_COLUMNS = 16

_library = torch.library.Library("lowland", "FRAGMENT")


@jit(do_not_specialize=["rows", "columns"])
def _multiply_few_rows(
    out: Any, x: Any, weight: Any, bias: Any, rows: Any, columns: Any, DEPTH: tl.constexpr, TILE: tl.constexpr
) -> None:
    row, along = tl.arange(0, TILE[0])[:, None], tl.arange(0, DEPTH)[None, :]
    # The last tile overlaps the one before, so that no load of the weights needs a mask.
    first = tl.program_id(0).to(tl.int64) * TILE[1]
    column = tl.minimum(first, columns - TILE[1]) + tl.arange(0, TILE[1])
    left = tl.load(x + row * DEPTH + along) if TILE[0] <= 2 else tl.load(x + row * DEPTH + along, row < rows, 0)
    total = tl.dot(left, tl.trans(tl.load(weight + column[:, None] * DEPTH + along)), input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + column)[None, :]
    tl.store(out + row.to(tl.int64) * columns + column[None, :], total, (row < rows) & (column >= first)[None, :])


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    (rows, depth), columns = x.shape, weight.shape[1]
    out, tile = x.new_empty(rows, columns), (1 << (rows - 1).bit_length(), _COLUMNS)
    _multiply_few_rows[(-(-columns // _COLUMNS),)](out, x, weight, bias, rows, columns, depth, tile)
    return out


def _product_and_sum(bias: Tensor, x: Tensor, weight: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    is_row = bias.shape == weight.shape[1:] and bias.is_contiguous() and not bias.is_neg()
    if is_row and alpha == beta == 1 and (bias.dtype, bias.device) == (x.dtype, x.device):
        return _product(x, weight, bias)
    return torch.addmm(bias, x, weight, beta=beta, alpha=alpha)


def _register() -> None:
    for name, kernel in (("mm", _product), ("addmm", _product_and_sum)):
        schema = str(getattr(torch.ops.aten, name).default._schema).removeprefix("aten::")
        _library.define(f"few_rows_{schema}")
        _library.impl(f"few_rows_{name}", kernel, "CompositeExplicitAutograd")
        shim.divert_few_rows(f"aten::{name}", f"lowland::few_rows_{name}")


startup.when_started(_register)
