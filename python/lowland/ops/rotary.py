"""Rotary position embeddings."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.distributed.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_floats, is_watched, not_built, with_dense_rows, writes

tl: Any = lowland.language

_ROWS = 16
_DEEPEST_TILE = 4096
_LAYOUTS = ("BSND", "BSH", "SBND", "BNSD", "TND")


@jit
def _rows_of(tensor: Any, strides: Any, outer: Any, middle: Any, rows: Any) -> Any:
    return tensor + outer * strides[0] + middle * strides[1] + rows * strides[2]


@jit
def _rotate_rows(
    out: Any,
    x: Any,
    cos: Any,
    sin: Any,
    strides: Any,
    middles: Any,
    row_count: Any,
    HALF: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(row_count, ROWS)
    outer, middle = program // tiles // middles, program // tiles % middles
    rows = program % tiles * ROWS + tl.arange(0, ROWS)[:, None]
    inside = rows < row_count
    first = tl.arange(0, HALF)[None, :] * (2 if INTERLEAVED else 1)
    second = first + (1 if INTERLEAVED else HALF)
    out, x = _rows_of(out, strides[0], outer, middle, rows), _rows_of(x, strides[1], outer, middle, rows)
    cos, sin = _rows_of(cos, strides[2], outer, middle, rows), _rows_of(sin, strides[3], outer, middle, rows)
    low, high = tl.load(x + first, inside).to(tl.float32), tl.load(x + second, inside).to(tl.float32)
    tl.store(out + first, low * tl.load(cos + first, inside) - high * tl.load(sin + first, inside), inside)
    tl.store(out + second, high * tl.load(cos + second, inside) + low * tl.load(sin + second, inside), inside)


def _check(operator: str, x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> None:
    check_floats(operator, x=x, cos=cos, sin=sin)
    if mode not in ("half", "interleave"):
        raise ArgumentError(f"The rotary_mode of {operator} should be half or interleave, but got {mode}")
    if x.dim() == 0 or x.shape[-1] % 2:
        raise ArgumentError(f"{operator}: the last axis of shape {list(x.shape)} must be even")
    for table in (cos, sin):
        ends = zip(table.shape[::-1], x.shape[::-1], strict=False)
        if table.dim() > x.dim() or table.shape[-1:] != x.shape[-1:] or any(a not in (1, b) for a, b in ends):
            raise ArgumentError(f"{operator}: cos or sin of {list(table.shape)} does not broadcast to {list(x.shape)}")


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, mode: str, in_place: bool) -> Tensor:
    if x.dim() > 4 or x.stride(-1) != 1 or not 0 < x.shape[-1] <= _DEEPEST_TILE or is_watched(x, cos, sin):
        axis, wide = (-2 if mode == "half" else -1), x.float()
        low, high = wide.unflatten(-1, (2, -1) if mode == "half" else (-1, 2)).unbind(axis)
        result = wide * cos + torch.stack((-high, low), axis).flatten(-2) * sin
        return x.copy_(result) if in_place else result.to(x.dtype)
    out, shape = x if in_place else x.new_empty(x.shape), (*[1] * (4 - x.dim()), *x.shape)
    cos, sin = with_dense_rows(cos), with_dense_rows(sin)
    strides = tuple(each.expand(shape).stride() for each in (out, x, cos, sin))
    launch = _rotate_rows[(shape[0] * shape[1] * -(-shape[2] // _ROWS),)]
    launch(out, x, cos, sin, strides, shape[1], shape[2], shape[3] // 2, mode != "half", _ROWS)
    return out


def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`self * r1 + turned * r2`, where each pair (a, b) turns into (-b, a), or else the matrix `rotate` turns it."""
    _check("npu_rotary_mul", self, r1, r2, rotary_mode)
    if rotate is not None:
        return (self.float() * r1 + (self @ rotate).float() * r2).to(self.dtype)
    return _rotated(self, r1, r2, rotary_mode, in_place=False)


@writes("query", "key")
def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str = "BSND", rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """Rotates both in place, and returns them. The shapes say all that `layout` does."""
    operator = "npu_apply_rotary_pos_emb"
    if layout not in _LAYOUTS:
        raise ArgumentError(f"{operator}: layout is {layout!r}; expected one of {', '.join(_LAYOUTS)}")
    if rotary_mode == "quarter":
        raise not_built(operator, "rotary_mode 'quarter'")
    for each in (query, key):
        _check(operator, each, cos, sin, rotary_mode)
    return _rotated(query, cos, sin, rotary_mode, in_place=True), _rotated(key, cos, sin, rotary_mode, in_place=True)
