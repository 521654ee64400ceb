"""Quantisation with a float scale for each block of a matrix, or for each matrix."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_floats, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, name_of
from lowland.ops.quantisation.codes import LARGEST_CODES, pack_nibbles


def _codes(values: Tensor, scales: Tensor, kind: str) -> Tensor:
    """A scale that is 0 or not finite gives zeros."""
    scaled = (values / scales).nan_to_num(0).clamp(-LARGEST_CODES[kind], LARGEST_CODES[kind])
    return scaled.round().to(torch.int8) if kind.startswith("int") else scaled.to(getattr(torch, kind))


@operator(refuses_gradient=True)
def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: DtypeCode = None,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Codes, and for each block the scale that makes its largest magnitude the largest code, or else `min_scale`."""
    check_floats(x=x)
    check_axes("x", x, 2, 3)
    check_choice("round_mode", round_mode, ("rint",))
    kind = "int8" if dst_type is None else name_of(dst_type, "dst_type")
    if kind not in ("int8", "float8_e4m3fn", "float8_e5m2") or dst_type_max:
        raise not_built("dst_type_max" if dst_type_max else f"dst_type {kind}")
    if min(row_block_size, col_block_size) < 1 or not min_scale >= 0:
        raise ArgumentError(f"blocks are {row_block_size} by {col_block_size} and min_scale is {min_scale}")
    rows, columns = x.shape[-2:]
    height, width = min(row_block_size, max(rows, 1)), min(col_block_size, max(columns, 1))
    whole = torch.nn.functional.pad(x.detach().float(), (0, -columns % width, 0, -rows % height))
    blocks = whole.unflatten(-1, (-(-columns // width), width)).unflatten(-3, (-(-rows // height), height))
    scales = (blocks.abs().amax((-3, -1), keepdim=True) / LARGEST_CODES[kind]).clamp(min=min_scale)
    codes = _codes(blocks, scales, kind).reshape(whole.shape)[..., :rows, :columns]
    return codes.contiguous(), scales.squeeze((-3, -1))


@operator(unbuilt={"int?": "dst_type_max"}, refuses_gradient=True)
def npu_kronecker_quant(
    x: Tensor, kronecker_p1: Tensor, kronecker_p2: Tensor, clip_ratio: float | None = None, dst_dtype: DtypeCode = None
) -> tuple[Tensor, Tensor]:
    """FlatQuant: `p1 @ x[t] @ p2` as int4, with a scale for each token that `clip_ratio` shrinks."""
    check_floats(x=x, kronecker_p1=kronecker_p1, kronecker_p2=kronecker_p2)
    check_axes("x", x, 3)
    check_shape("kronecker_p1", kronecker_p1, x.shape[1], x.shape[1])
    check_shape("kronecker_p2", kronecker_p2, x.shape[2], x.shape[2])
    if dst_dtype is not None and name_of(dst_dtype, "dst_dtype") not in ("int32", "int4"):
        raise not_built(f"dst_dtype {name_of(dst_dtype, 'dst_dtype')}")
    ratio = 1.0 if clip_ratio is None else clip_ratio
    if not 0 < ratio <= 1 or not x.shape[1:].numel():
        raise ArgumentError(f"clip_ratio is {ratio} for shape {list(x.shape)}; expected above 0 and at most 1")
    values = (kronecker_p1.float() @ (x.float() @ kronecker_p2.float())).detach()
    scales = values.abs().amax((1, 2), keepdim=True) * (ratio / LARGEST_CODES["int4"])
    return pack_nibbles(_codes(values, scales, "int4"), torch.int32), scales.flatten()
