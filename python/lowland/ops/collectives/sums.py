"""Sums of quantised tensors over a group. The bytes cross between ranks as they are."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland._core.collective import advise_huge_pages
from lowland.device.tensors import is_on_cpu
from lowland.distributed.arithmetic import Quantised
from lowland.distributed.tensors import check_tensors
from lowland.distributed.transports.interface import Collectives
from lowland.errors import ArgumentError
from lowland.group_names import find_backend
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, element_kind, float_output
from lowland.tracers import only_describes

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


@operator(refuses_gradient=True, opaque=True)
def npu_quant_all_reduce(
    x: Tensor,
    scales: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str | None = "sum",
    output_dtype: DtypeCode = None,
    x_dtype: DtypeCode = None,
    scales_dtype: DtypeCode = None,
) -> Tensor:
    """The sum over ranks of `x` times its `scales`, in x's shape."""
    kind = _check_quantised(x, scales, x_dtype, scales_dtype)
    return _sum(find_backend(hcom, world_size), reduce_op, kind, x, scales, output_dtype, scatter=False)


@operator(refuses_gradient=True, opaque=True)
def npu_quant_reduce_scatter(
    x: Tensor,
    scales: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str | None = "sum",
    output_dtype: DtypeCode = None,
    x_dtype: DtypeCode = None,
    scales_dtype: DtypeCode = None,
) -> Tensor:
    """Rank r's block of the rows of that sum, as a matrix."""
    kind = _check_quantised(x, scales, x_dtype, scales_dtype)
    return _sum(find_backend(hcom, world_size), reduce_op, kind, x, scales, output_dtype, scatter=True)


def check_is_sum(reduce_op: str | None) -> None:
    if reduce_op not in ("sum", None):
        raise ArgumentError(f"reduce_op is {reduce_op!r}; expected 'sum'")


def rows_per_rank(rows: int, ranks: int) -> int:
    if rows % ranks:
        raise ArgumentError(f"{rows} rows do not divide among {ranks} ranks")
    return rows // ranks


def _check_quantised(x: Tensor, scales: Tensor, x_dtype: DtypeCode, scales_dtype: DtypeCode) -> str:
    """Returns the format of x's bytes."""
    if not only_describes(x):
        check_tensors([x, scales], one_dtype=False)
    kind, scale_kind = element_kind(x, x_dtype, "x_dtype"), element_kind(scales, scales_dtype, "scales_dtype")
    if kind not in ("int8", "hifloat8", *_FLOAT8):
        raise ArgumentError(
            f"x is {kind}; expected int8, {', '.join(_FLOAT8)}, or uint8 with x_dtype=torch_npu.hifloat8"
        )
    if scale_kind not in ("float32", "float8_e8m0fnu"):
        raise ArgumentError(
            f"scales are {scale_kind}; expected float32, or uint8 with scales_dtype=torch_npu.float8_e8m0fnu"
        )
    is_mx = scale_kind != "float32"
    if is_mx and kind not in _FLOAT8:
        raise ArgumentError(f"e8m0 scales go with {' or '.join(_FLOAT8)}, and x is {kind}")
    multiple = 64 if is_mx else 128
    if x.dim() == 0 or x.shape[-1] % multiple:
        raise ArgumentError(f"x has shape {list(x.shape)}; its last dimension must be a multiple of {multiple}")
    expected = [*x.shape[:-1], x.shape[-1] // multiple, *[2] * is_mx]
    if list(scales.shape) != expected:
        raise ArgumentError(f"scales have shape {list(scales.shape)}; expected {expected} for x of {list(x.shape)}")
    return kind


def _sum(
    backend: Any,
    reduce_op: str | None,
    kind: str,
    x: Tensor,
    scales: Tensor,
    output_dtype: DtypeCode,
    scatter: bool,
) -> Tensor:
    check_is_sum(reduce_op)
    shape = (rows_per_rank(math.prod(x.shape[:-1]), backend.size()), x.shape[-1]) if scatter else x.shape
    output = x.new_empty(shape, dtype=float_output(output_dtype, torch.bfloat16, "output_dtype"))
    if only_describes(x):
        return output
    if is_on_cpu(output):
        advise_huge_pages((output.data_ptr(), output.nbytes))  # faulting in small pages takes longer than the sum

    def move(engine: Collectives, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        engine.quant_sum(outputs[0], Quantised(kind, inputs[0].view(torch.uint8), inputs[1]), scatter)

    backend._call_in_order(move, [output], [x, scales])
    return output
