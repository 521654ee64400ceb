"""Float32 matrix products of compiled `npu` graphs. Inductor leaves them to MKL, which reaches half the speed of
this kernel on AMD's processors with AVX-512."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland._core import cpu, runtime
from lowland.device import shim
from lowland.inductor.npu import runs_on_cpu
from lowland.jit import jit

tl: Any = lowland.language

_TILE = 128
_LEAST_FILLED = 0.7  # of the tiles, whose empty parts cost as much as the rest


@jit(do_not_specialize=["rows", "columns", "depth"])
def _multiply(
    out: Any, x: Any, y: Any, bias: Any, rows: Any, columns: Any, depth: Any, strides: Any, TILE: tl.constexpr
) -> None:
    x_row, x_depth, y_depth, y_column = strides
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        at = start + tl.arange(0, TILE)
        left = tl.load(x + row * x_row + at[None, :] * x_depth, (row < rows) & (at[None, :] < depth), 0)
        right = tl.load(y + at[:, None] * y_depth + column * y_column, (at[:, None] < depth) & (column < columns), 0)
        total += tl.dot(left, right, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + column, column < columns, 0)
    tl.store(out + row * columns + column, total, (row < rows) & (column < columns))


@functools.cache
def _outruns_blas() -> bool:
    return cpu.isa() == "avx512" and torch.backends.mkl.is_available() and "AuthenticAMD" in _processor()


def _processor() -> str:
    with Path("/proc/cpuinfo").open() as description:
        return description.read(256)


def _multiplied(out: Tensor, x: Tensor, y: Tensor, bias: Tensor | None) -> bool:
    """Whether it suited the kernel, which has then written `out`."""
    lengths = rows, columns, depth = *out.shape, x.shape[1]
    tiles = [-(-length // _TILE) for length in lengths]
    if not (_outruns_blas() and tiles[0] * tiles[1] >= runtime.thread_count() and out.is_contiguous()):
        return False
    if math.prod(lengths) <= _LEAST_FILLED * math.prod(tiles) * _TILE**3 or 1 not in x.stride() or 1 not in y.stride():
        return False
    reaches = (length * step for each in (x, y) for length, step in zip(each.shape, each.stride(), strict=True))
    if max(out.numel(), *reaches) >= 1 << 30:  # its offsets have 32 bits
        return False
    _multiply[(tiles[0], tiles[1])](out, x, y, bias, rows, columns, depth, (*x.stride(), *y.stride()), _TILE)
    return True


def mm(x: Tensor, y: Tensor, *, out: Tensor) -> None:
    if not _multiplied(out, x, y, None):
        torch.mm(x, y, out=out)


def addmm(bias: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1, beta: float = 1, out: Tensor) -> None:
    is_row = bias.shape[-1:] == out.shape[1:] and bias.stride() in ((1,), (0, 1))
    if not (is_row and alpha == beta == 1 and _multiplied(out, x, y, bias)):
        torch.addmm(bias, x, y, alpha=alpha, beta=beta, out=out)


def route_products(ir: Any) -> None:
    original = ir.ExternKernelOut.codegen

    @functools.wraps(original)
    def codegen(node: Any, wrapper: Any) -> None:
        name = {"extern_kernels.mm": "mm", "extern_kernels.addmm": "addmm"}.get(node.python_kernel_name)
        is_ours = name and ir.get_device_type(node) == shim.label and runs_on_cpu(shim.label)
        if is_ours and all(each.get_dtype() == torch.float32 for each in (node, *node.inputs)):
            wrapper.add_import_once(f"import {__name__} as lowland_products")
            node.python_kernel_name = f"lowland_products.{name}"
        original(node, wrapper)

    ir.ExternKernelOut.codegen = codegen
