"""What a reduction computes, in the C library's terms, and that arithmetic on tensors of this process."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from lowland._core import collective as core
from lowland.device.tensors import dtype_name

DTYPES = {
    torch.bool: core.BOOL,
    torch.int8: core.I8,
    torch.int16: core.I16,
    torch.int32: core.I32,
    torch.int64: core.I64,
    torch.uint8: core.U8,
    torch.uint16: core.U16,
    torch.uint32: core.U32,
    torch.uint64: core.U64,
    torch.float16: core.F16,
    torch.bfloat16: core.BF16,
    torch.float32: core.F32,
    torch.float64: core.F64,
    torch.float8_e4m3fn: core.F8E4M3,
    torch.float8_e5m2: core.F8E5M2,
}


def span(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


class Reduction(NamedTuple):
    name: str
    code: int
    factor: float = 1.0


_BY_TORCH_OP = {
    getattr(ReduceOp, name).value: Reduction(name, getattr(core, f"REDUCE_{name.removeprefix('B')}"))
    for name in ("SUM", "PRODUCT", "MIN", "MAX", "AVG", "PREMUL_SUM", "BAND", "BOR", "BXOR")
}
REDUCTIONS = {reduction.code: reduction for reduction in _BY_TORCH_OP.values()}
SUM = REDUCTIONS[core.REDUCE_SUM]


def reduction_of(op: Any) -> Reduction:
    """`op` is one of the constants such as ReduceOp.SUM, or its number."""
    if int(op) not in _BY_TORCH_OP:
        raise NotImplementedError(f"there is no reduction numbered {int(op)}")
    return _BY_TORCH_OP[int(op)]


def check_reducible(dtype: torch.dtype, reduction: Reduction) -> None:
    if dtype not in DTYPES:
        raise NotImplementedError(f"cannot reduce {dtype_name(dtype)} with {reduction.name}")
    core.reduce_buffers((0, 0), [0], DTYPES[dtype], reduction.code, [1.0])


def reduce_tensors(
    output: Tensor, inputs: Sequence[Tensor], reduction: Reduction, factors: list[float] | None = None
) -> None:
    addresses = [tensor.data_ptr() for tensor in inputs]
    core.reduce_buffers(span(output), addresses, DTYPES[output.dtype], reduction.code, factors or [1.0] * len(inputs))


def widen(values: Tensor, reduction: Reduction) -> tuple[Tensor, Reduction]:
    """Prepare floats for a reduction in stages: return what to reduce, and how. `narrow` finishes it."""
    if not values.is_floating_point():
        return values, reduction
    wide = values.float() if values.element_size() < 4 else values
    if reduction.code == core.REDUCE_PREMUL_SUM:
        return wide * reduction.factor, SUM
    return wide, SUM if reduction.code == core.REDUCE_AVG else reduction


def narrow(output: Tensor, wide: Tensor, reduction: Reduction, ranks: int) -> None:
    if reduction.code == core.REDUCE_AVG:
        wide.div_(ranks)
    if wide is not output:
        output.copy_(wide)


_VALUE_CODES = {
    "int8": core.QUANT_INT8,
    "float8_e4m3fn": core.QUANT_E4M3,
    "float8_e5m2": core.QUANT_E5M2,
    "hifloat8": core.QUANT_HIFLOAT8,
}


class Quantised(NamedTuple):
    """Flat uint8 `codes` of the format `kind`, and a scale for each block: float32, or e8m0 held in uint8."""

    kind: str
    codes: Tensor
    scales: Tensor

    @property
    def block(self) -> int:
        return 128 if self.scales.dtype == torch.float32 else 32

    def addresses(self) -> tuple[int, int]:
        return self.codes.data_ptr(), self.scales.data_ptr()

    def format(self, output: torch.dtype) -> tuple[int, int, int]:
        return (
            _VALUE_CODES[self.kind],
            core.SCALES_F32_PER_128 if self.block == 128 else core.SCALES_E8M0_PER_32,
            DTYPES[output],
        )

    def describe_sum(self, output: torch.dtype, scatter: bool) -> str:
        name, scales = "reduce_scatter" if scatter else "all_reduce", "float32" if self.block == 128 else "e8m0"
        return f"quant_{name}({self.codes.numel()} x {self.kind}, {scales} scales, to {dtype_name(output)})"

    def blocks(self, start: int, stop: int) -> "Quantised":
        return Quantised(self.kind, self.codes[start * self.block : stop * self.block], self.scales[start:stop])

    def empty(self, blocks: int) -> "Quantised":
        return Quantised(self.kind, self.codes.new_empty(blocks * self.block), self.scales.new_empty(blocks))

    def dequantise(self) -> Tensor:
        """With PyTorch's operators, for data that stays on a GPU."""
        scales = self.scales if self.block == 128 else self.scales.view(torch.float8_e8m0fnu).float()
        return (decode(self.codes, self.kind).view(-1, self.block) * scales[:, None]).view(-1)


def sum_quantised(output: Tensor, inputs: Sequence[Quantised]) -> None:
    core.quant_sum_buffers(span(output), [each.addresses() for each in inputs], inputs[0].format(output.dtype))


@functools.cache
def _hifloat8_values() -> Tensor:
    codes = torch.arange(256, device="cpu").to(torch.uint8)
    values = torch.empty_like(codes, dtype=torch.float32)
    sum_quantised(values, [Quantised("hifloat8", codes, values.new_ones(2))])
    return values


def decode(codes: Tensor, kind: str) -> Tensor:
    """The float32 values of one-byte codes."""
    if kind == "hifloat8":
        return _hifloat8_values().to(codes.device)[codes.view(torch.uint8).int()]
    return codes.view(getattr(torch, kind)).float()
