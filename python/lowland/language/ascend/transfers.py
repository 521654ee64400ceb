"""Moves between the chip's memories."""

import enum
from typing import Any

from lowland.language.ascend import layouts
from lowland.language.ascend.buffers import address_space, buffer, checked, to_tensor
from lowland.language.ascend.cores import sub_vec_id, sub_vec_num
from lowland.language.ascend.indexing import extract_slice
from lowland.language.shapes import reshape, trans
from lowland.language.values import builtin, tensor

FixpipeDMAMode = enum.Enum("FixpipeDMAMode", "NZ2DN NZ2ND NZ2NZ")
FixpipeDualDstMode = enum.Enum("FixpipeDualDstMode", "NO_DUAL COLUMN_SPLIT ROW_SPLIT")
FixpipePreQuantMode = enum.Enum("FixpipePreQuantMode", "NO_QUANT F322BF16 F322F16 S322I8")
FixpipePreReluMode = enum.Enum("FixpipePreReluMode", "LEAKY_RELU NO_RELU NORMAL_RELU P_RELU")


@builtin
def copy(src: buffer, dst: buffer) -> None:
    values = to_tensor(checked(src, "src", address_space.UB))
    checked(dst, "dst", address_space.UB, address_space.L1).write(values)


@builtin
def copy_from_ub_to_l1(src: buffer, dst: buffer) -> None:
    copy(src, checked(dst, "dst", address_space.L1))


def _own_half(matrix: tensor, axis: int) -> tensor:
    sizes, offsets = list(matrix.shape), list[Any]((0, 0))
    if sizes[axis] % sub_vec_num():
        raise ValueError(f"{matrix} cannot be split evenly along axis {axis}")
    sizes[axis] //= sub_vec_num()
    offsets[axis] = sub_vec_id() * sizes[axis]
    return extract_slice(matrix, offsets, sizes, (1, 1))


def _check_alignment(dst: buffer, dma_mode: FixpipeDMAMode, dual_dst_mode: FixpipeDualDstMode) -> None:
    bits = dst.dtype.primitive_bitwidth
    if len(dst.shape) != 2 or bits not in (16, 32):
        return
    first = last = 256 // bits
    if bits == 32:
        last = 32 if dual_dst_mode is FixpipeDualDstMode.COLUMN_SPLIT else 8 if dma_mode is FixpipeDMAMode.NZ2ND else 16
    if dst.shape[1] % last:
        raise ValueError(f"{bits}b Fixpipe last dim must be aligned to {last} in this mode, and it is {dst}")
    if dma_mode is FixpipeDMAMode.NZ2DN and dst.shape[0] % first:
        raise ValueError(f"{bits}b NZ2DN Fixpipe first dim must be aligned to {first}, and it is {dst}")


@builtin
def fixpipe(
    src: tensor,
    dst: buffer | None = None,
    dma_mode: FixpipeDMAMode = FixpipeDMAMode.NZ2ND,
    dual_dst_mode: FixpipeDualDstMode = FixpipeDualDstMode.NO_DUAL,
) -> tensor | None:
    """Hands a product to the vector cores: as it is, transposed or in the fractal layout; whole, or half to each."""
    if not isinstance(src, tensor) or len(src.shape) != 2:
        raise TypeError(f"src must be a matrix, not {src!r}")
    if FixpipeDualDstMode(dual_dst_mode) is not FixpipeDualDstMode.NO_DUAL:
        src = _own_half(src, int(dual_dst_mode is FixpipeDualDstMode.COLUMN_SPLIT))
    values = trans(src) if FixpipeDMAMode(dma_mode) is FixpipeDMAMode.NZ2DN else src
    if dma_mode is FixpipeDMAMode.NZ2NZ:
        values = layouts.to_fractal(src)
    if dst is None:
        return reshape(values, src.shape)
    _check_alignment(checked(dst, "dst", address_space.UB), dma_mode, dual_dst_mode)
    dst.write((reshape(values, dst.shape) if dma_mode is FixpipeDMAMode.NZ2NZ else values).to(dst.dtype))
    return None
