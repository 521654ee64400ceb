"""Rotary position embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import (
    check_axes,
    check_choice,
    check_floats,
    check_indices,
    check_like,
    check_range,
    check_shape,
    not_built,
    prepare_to_write,
    with_dense_rows,
)
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator
from lowland.ops.rows.activations import halves
from lowland.tracers import is_tracked, needs_formula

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
    BACK: tl.constexpr,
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
    to_low, to_high = -tl.load(sin + first, inside), tl.load(sin + second, inside)
    tl.store(out + first, low * tl.load(cos + first, inside) + high * (to_high if BACK else to_low), inside)
    tl.store(out + second, high * tl.load(cos + second, inside) + low * (to_low if BACK else to_high), inside)


def _check(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    check_floats(x=x, cos=cos, sin=sin)
    if x.dim() == 0 or x.shape[-1] % 2:
        raise ArgumentError(f"the last axis of shape {list(x.shape)} must be even")
    for table in (cos, sin):
        ends = zip(table.shape[::-1], x.shape[::-1], strict=False)
        if table.dim() > x.dim() or table.shape[-1:] != x.shape[-1:] or any(a not in (1, b) for a, b in ends):
            raise ArgumentError(f"cos or sin of {list(table.shape)} does not broadcast to {list(x.shape)}")


def _is_interleaved(rotary_mode: str, of: str) -> bool:
    if rotary_mode not in ("half", "interleave"):  # Ascend's tests match these words
        raise ArgumentError(f"The rotary_mode of {of} should be half or interleave, but got {rotary_mode}")
    return rotary_mode == "interleave"


def _turned(x: Tensor, interleaved: bool) -> Tensor:
    low, high = halves(x, -1, interleaved)
    return torch.stack((-high, low), -1 if interleaved else -2).reshape(x.shape)


def _rotated(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, in_place: bool = False, back: bool = False
) -> Tensor:
    """`back` applies the transpose, which takes the result's gradient to that of x."""
    fits_kernel = x.dim() <= 4 and 0 < x.shape[-1] <= _DEEPEST_TILE
    if not fits_kernel or needs_formula(x, cos, sin) or (in_place and (x.stride(-1) != 1 or is_tracked(x, cos, sin))):
        wide = x.to(torch.float32, copy=in_place)  # autograd keeps it for the gradient of `cos`
        result = wide * cos + (-_turned(wide * sin, interleaved) if back else _turned(wide, interleaved) * sin)
        return x.copy_(result) if in_place else result.to(x.dtype)
    if is_tracked(x, cos, sin):
        return _Rotation.apply(x, cos, sin, interleaved, back)
    if in_place:
        prepare_to_write("query or key", x)
    out, shape = x if in_place else x.new_empty(x.shape), (*[1] * (4 - x.dim()), *x.shape)
    x, cos, sin = with_dense_rows(x), with_dense_rows(cos), with_dense_rows(sin)
    strides = tuple(each.expand(shape).stride() for each in (out, x, cos, sin))
    launch = _rotate_rows[(shape[0] * shape[1] * -(-shape[2] // _ROWS),)]
    launch(out, x, cos, sin, strides, shape[1], shape[2], shape[3] // 2, interleaved, back, _ROWS)
    return out


def _table_gradients(slope: Tensor, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> tuple[Tensor, Tensor]:
    of_cos, of_sin = slope.float() * x, slope.float() * _turned(x, interleaved)
    return of_cos.sum_to_size(cos.shape).to(cos.dtype), of_sin.sum_to_size(sin.shape).to(sin.dtype)


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, back: bool) -> Tensor:
        context.save_for_backward(x if cos.requires_grad or sin.requires_grad else None, cos, sin)
        context.options = interleaved, back
        return _rotated(x, cos, sin, interleaved, back=back)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, cos, sin), (interleaved, back) = context.saved_tensors, context.options
        outer, inner = (x, slope) if back else (slope, x)
        tables = (None, None) if x is None else _table_gradients(outer, inner, cos, sin, interleaved)
        return _rotated(slope.resolve_neg(), cos, sin, interleaved, back=not back), *tables, None, None


@operator()
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`self * r1 + turned * r2`, where each pair (a, b) turns into (-b, a), or else the matrix `rotate` turns it."""
    interleaved = _is_interleaved(rotary_mode, "npu_rotary_mul")
    _check(self, r1, r2)
    if rotate is None:
        return _rotated(self, r1, r2, interleaved)
    check_shape("rotate", rotate, self.shape[-1], self.shape[-1])
    wide = self.float()
    turned = matmul(torch.atleast_2d(wide).flatten(0, -2), rotate.float()).view(self.shape)
    return (wide * r1 + turned * r2).to(self.dtype)


@operator()
def npu_rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half"
) -> tuple[Tensor, Tensor, Tensor]:
    interleaved = _is_interleaved(rotary_mode, "npu_rotary_mul_backward")
    _check(self, r1, r2)
    check_like("grad", grad, self)
    return _rotated(grad, r1, r2, interleaved, back=True), *_table_gradients(grad, self, r1, r2, interleaved)


@operator(writes="query key")
def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str = "BSND", rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """Rotates both in place, and returns them. The shapes say all that `layout` does."""
    check_choice("layout", layout, _LAYOUTS)
    if rotary_mode == "quarter":
        raise not_built("rotary_mode 'quarter'")
    interleaved = _is_interleaved(rotary_mode, "npu_apply_rotary_pos_emb")
    for each in (query, key):
        _check(each, cos, sin)
    return _rotated(query, cos, sin, interleaved, in_place=True), _rotated(key, cos, sin, interleaved, in_place=True)


@operator()
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Puts each row's even elements before its odd ones, and rotates by halves."""
    _check(x, cos, sin)
    return _rotated(torch.cat(halves(x, -1, interleaved=True), -1), cos, sin, interleaved=False)


def _look_up(cos_sin_cache: Tensor, positions: Tensor) -> Tensor:
    """The positions' rows, with an axis for the cosine and the sine before the last."""
    check_floats(cos_sin_cache=cos_sin_cache)
    check_indices("positions", positions)
    if cos_sin_cache.dim() != 2 or cos_sin_cache.shape[1] % 2:
        raise ArgumentError(f"cos_sin_cache has shape {list(cos_sin_cache.shape)}; expected rows of an even length")
    check_range("positions", positions, 0, len(cos_sin_cache))
    return cos_sin_cache[positions].unflatten(-1, (2, cos_sin_cache.shape[1] // 2))


def rotate_heads(query: Tensor, key: Tensor, head_size: int, angles: Tensor, interleaved: bool) -> None:
    """In place, as far into each head as `angles` reach. They are token, cosine or sine, pair."""
    cos, sin = (angles.repeat_interleave(2, -1) if interleaved else angles.repeat(1, 1, 2)).split(1, 1)
    tokens, _, depth = cos.shape
    parts = []
    for name, x in (("query", query), ("key", key)):
        if not 0 < depth <= head_size or x.dim() not in (2, 3) or len(x) != tokens or x.shape[-1] % head_size:
            expected = f"{tokens} tokens, with heads of head_size {head_size} and at least the cache's width, {depth}"
            raise ArgumentError(f"{name} has shape {list(x.shape)}; expected {expected}")
        check_floats(**{name: x})
        parts.append((x[:, None] if x.dim() == 2 else x).unflatten(-1, (x.shape[-1] // head_size, head_size)))
    for part in parts:
        _rotated(part[..., :depth], cos[:, None], sin[:, None], interleaved, in_place=True)


@operator(writes="query key")
def _npu_rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool
) -> None:
    """Rotates both in place by their positions' rows of the cache, which hold cosines and then sines."""
    rotate_heads(query, key, head_size, _look_up(cos_sin_cache, positions.flatten()), not is_neox_style)


def _axis_of_each_pair(sections: Sequence[int], cache_mode: str | None) -> list[int]:
    if cache_mode != "interleave":
        return [axis for axis, pairs in enumerate(sections) for _ in range(pairs)]
    if len(sections) != 3:
        raise ArgumentError(f"cache_mode 'interleave' needs an mrope_section of three, not {list(sections)}")
    return [pair % 3 if pair < 3 * sections[1] else 0 for pair in range(sum(sections))]


@operator()
def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Tensor, Tensor]:
    """The same into new tensors. With `mrope_section`, each row of `positions` rotates its own share of the pairs."""
    check_choice("rotary_mode", rotary_mode, (None, "half", "interleave", "interleaved"))
    if cache_mode not in (None, "default", "interleave"):  # Ascend's tests match these words
        raise ArgumentError(f"cache_mode only support default or interleave, not {cache_mode!r}")
    angles = _look_up(cos_sin_cache, positions)
    if mrope_section and any(mrope_section):
        check_axes("positions", positions, 2)
        if len(mrope_section) != len(positions) or min(mrope_section) < 0 or sum(mrope_section) != angles.shape[-1]:
            expected = f"{len(positions)} sections of {angles.shape[-1]} pairs in all"
            raise ArgumentError(f"mrope_section is {list(mrope_section)}; expected {expected}")
        axes = torch.tensor(_axis_of_each_pair(mrope_section, cache_mode), device=angles.device)
        angles = angles.gather(0, axes.expand(1, *angles.shape[1:]))[0]
    else:
        check_axes("positions", positions, 1)
    query, key = (each.clone(memory_format=torch.contiguous_format) for each in (query, key))
    rotate_heads(query, key, head_size, angles, rotary_mode not in (None, "half"))
    return query, key
