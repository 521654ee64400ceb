"""One kernel that updates many parameters. It finds them through a table of addresses, so they stay where they are."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.device import shim
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.memory import check_memory
from lowland.ops.arguments import not_built
from lowland.tracers import never_compiled, refuse_tracing

tl: Any = lowland.language

# A parameter, its gradient, and up to three tensors of state, of which any may be None.
Row = Sequence[Tensor | None]

_COLUMNS = 5
_CHUNK = 1 << 13
_STEP = 1 << 10


@jit
def _column(row: Any, like: Any, at: Any, COLUMN: tl.constexpr) -> Any:
    return tl.load(row + COLUMN).to(tl.pointer_type(like.dtype.element_ty)) + at


@jit
def _read(row: Any, like: Any, at: Any, inside: Any, COLUMN: tl.constexpr, USED: tl.constexpr) -> Any:
    if USED[COLUMN]:
        return tl.load(_column(row, like, at, COLUMN), inside, 0).to(tl.float32)
    else:
        return tl.zeros(at.shape, tl.float32)


@jit
def _write(row: Any, like: Any, at: Any, inside: Any, value: Any, COLUMN: tl.constexpr, USED: tl.constexpr) -> None:
    if USED[COLUMN]:
        tl.store(_column(row, like, at, COLUMN), value, inside)


@jit
def _update_chunks(
    table: Any,
    chunks: Any,
    like: Any,
    numbers: Any,
    RULE: tl.constexpr,
    USED: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    chunk = chunks + 3 * tl.program_id(0).to(tl.int64)
    row, end = table + tl.load(chunk), tl.load(chunk + 2)
    for start in range(tl.load(chunk + 1), end, STEP):
        at = start + tl.arange(0, STEP)
        inside = at < end
        weight, first, second, third = RULE(
            _read(row, like, at, inside, 0, USED),
            _read(row, like, at, inside, 1, USED),
            _read(row, like, at, inside, 2, USED),
            _read(row, like, at, inside, 3, USED),
            _read(row, like, at, inside, 4, USED),
            *numbers,
        )
        _write(row, like, at, inside, weight, 0, USED)
        _write(row, like, at, inside, first, 2, USED)
        _write(row, like, at, inside, second, 3, USED)
        _write(row, like, at, inside, third, 4, USED)


@functools.lru_cache(maxsize=64)
def _chunks(lengths: tuple[int, ...], device: torch.device) -> Tensor:
    """For each program: where its parameter's row is in the table, and its first and last element."""
    spans = [
        (_COLUMNS * row, start, min(start + _CHUNK, length))
        for row, length in enumerate(lengths)
        for start in range(0, length, _CHUNK)
    ]
    return torch.tensor(spans, dtype=torch.int64, device=device)


def _in_step(row: Row) -> Row:
    """The same tensors if their elements lie in one order without gaps, or else contiguous copies."""
    weight = row[0]
    assert weight is not None
    is_dense = weight.is_contiguous() or (weight.dim() == 4 and weight.is_contiguous(memory_format=torch.channels_last))
    for each in row:
        if each is not None:
            if each.shape != weight.shape or each.dtype is not weight.dtype or each.device != weight.device:
                raise ArgumentError(
                    f"a parameter is {weight.dtype} {list(weight.shape)} on {weight.device}, but its gradient or state "
                    f"is {each.dtype} {list(each.shape)} on {each.device}"
                )
            check_memory("a parameter, its gradient or its state", each)
            is_dense = is_dense and each.stride() == weight.stride() and not each.is_neg()
    return row if is_dense else [each if each is None else each.resolve_neg().contiguous() for each in row]


@never_compiled  # a graph would not know what the kernel writes
def update(rule: Any, rows: Sequence[Row], *numbers: float | None) -> None:
    """Applies `rule(weight, gradient, *states, *numbers)`, which gives the new weight and states, to every element.

    The rows have one dtype and device, and None in the same places. A number that is None turns a part of the rule off.
    """
    refuse_tracing()
    if shim.is_capturing():
        raise not_built("capturing a fused optimiser's step, which would fix its rate and its count of steps,")
    dense = [_in_step(row) for row in rows]
    weights = [row[0] for row in dense if row[0] is not None]
    chunks = _chunks(tuple(each.numel() for each in weights), weights[0].device)
    if len(chunks):
        addresses = [0 if each is None else each.data_ptr() for row in dense for each in row]
        table = torch.tensor(addresses, dtype=torch.int64, device="cpu").to(chunks.device, non_blocking=True)
        used = tuple(each is not None for each in rows[0])
        numbers = tuple(each if each is None else float(each) for each in numbers)
        _update_chunks[(len(chunks),)](table, chunks, weights[0], numbers, rule, used, _STEP)
    written = []
    for row, copies in zip(rows, dense, strict=True):
        for column, (tensor, copy) in enumerate(zip(row, copies, strict=True)):
            if tensor is not None and copy is not None and column != 1:
                written.append(tensor if copy is tensor else tensor.copy_(copy))
    torch.autograd.graph.increment_version(written)  # which autograd and autocast's cache go by
