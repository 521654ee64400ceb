"""A causal convolution of each channel, over sequences that lie end to end and keep their last inputs in a cache."""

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
    check_range,
    check_shape,
    prepare_to_write,
    with_dense_rows,
)
from lowland.ops.declaration import operator
from lowland.tracers import only_describes

tl: Any = lowland.language

_CHANNELS = 256


@jit
def _input(in_x: Any, in_past: Any, at: Any, strides: Any, is_channel: Any, has_past: Any) -> Any:
    """The input `at` tokens into a sequence. Before its start, that is in the cache."""
    fresh = tl.load(in_x + at * strides[0], is_channel & (at >= 0), 0).to(tl.float32)
    return fresh + tl.load(in_past + at * strides[2], is_channel & (at < 0) & has_past, 0).to(tl.float32)


@jit
def _convolve_channels(
    out: Any,
    tensors: Any,
    sequences: Any,
    sizes: Any,
    strides: Any,
    unused: Any,
    SILU: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    x, weight, bias, cache = tensors
    starts, slots, continues, accepted = sequences
    tokens, channels, slot_count, room = sizes
    sequence, channel = tl.program_id(1), tl.program_id(0).to(tl.int64) * CHANNELS + tl.arange(0, CHANNELS)
    first, stop = tl.load(starts + sequence).to(tl.int64), tl.load(starts + sequence + 1).to(tl.int64)
    slot, count = tl.load(slots + sequence).to(tl.int64), stop - first
    # Speculation keeps every token, since the next call may go on from any of them.
    skipped = 0 if accepted is None else tl.load(accepted + sequence).to(tl.int64) - 1
    kept = WIDTH - 1 if accepted is None else WIDTH - 2 + count
    fits = (first >= 0) & (stop <= tokens) & (skipped >= 0) & (skipped + WIDTH - 1 <= room) & (kept <= room)
    if (slot < 0) | (slot >= slot_count) | (slot == unused) | (count <= 0) | ~fits:
        return
    has_past = True if continues is None else tl.load(continues + sequence) != 0
    is_channel, in_x = channel < channels, x + first * strides[0] + channel
    in_cache = cache + slot * strides[1] + channel * strides[3]
    in_past = in_cache + (skipped + WIDTH - 1) * strides[2]
    for token in range(count):
        total = tl.zeros((CHANNELS,), tl.float32)
        if bias is not None:
            total += tl.load(bias + channel, is_channel, 0).to(tl.float32)
        for tap in tl.static_range(WIDTH):
            factor = tl.load(weight + tap * channels + channel, is_channel, 0).to(tl.float32)
            total += factor * _input(in_x, in_past, token + (tap + 1 - WIDTH), strides, is_channel, has_past)
        if SILU:
            total /= 1 + tl.exp(-total)
        tl.store(out + (first + token) * channels + channel, total, is_channel)
    for row in range(kept):
        latest = _input(in_x, in_past, count - kept + row, strides, is_channel, has_past)
        tl.store(in_cache + row * strides[2], latest, is_channel)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    cache: Tensor,
    sequences: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
    activation: str | None,
    unused_slot: int,
) -> Tensor:
    """Tokens of no sequence, and of one whose slot is negative or `unused_slot`, give zeros."""
    starts, slots, continues, accepted = sequences
    check_choice("activation", activation, (None, "silu", "swish"))
    check_floats(x=x, weight=weight, **{"the cache": cache})
    check_axes("x", x, 2)
    check_axes("weight", weight, 2)
    check_axes("the cache", cache, 3)
    (tokens, channels), width, room = x.shape, len(weight), cache.shape[1]
    check_shape("weight", weight, max(width, 1), channels)
    check_shape("bias", bias, channels)
    check_shape("the cache", cache, len(cache), max(room, width - 1), channels)
    check_indices("query_start_loc", starts, 1)
    check_indices("the list of slots", slots, 1)
    count = max(len(starts) - 1, 0)
    for name, each in (("slots", slots), ("has_initial_state", continues), ("num_accepted_tokens", accepted)):
        if each is not None and (each.dim() != 1 or len(each) < count):
            raise ArgumentError(f"{name} has shape {list(each.shape)}; expected a value for each of {count} sequences")
    out = x.new_zeros(x.shape)
    if only_describes(x):
        return out
    check_range("query_start_loc", starts, 0, tokens + 1)
    check_range("the list of slots", slots[:count], -(2**31), len(cache))
    if accepted is not None:
        check_range("num_accepted_tokens", accepted[:count], 0, room - width + 3)
        check_range("a length of query_start_loc", starts.diff(), 0, room - width + 3)
    prepare_to_write("the cache", cache)
    x = with_dense_rows(x)
    _convolve_channels[(-(-channels // _CHANNELS), count)](
        out,
        (x, weight.contiguous(), None if bias is None else bias.contiguous(), cache),
        tuple(None if each is None else each.contiguous() for each in sequences),
        (tokens, channels, len(cache), room),
        (x.stride(0), *cache.stride()),
        unused_slot,
        activation is not None,
        width,
        _CHANNELS,
    )
    return out


@operator(namespace="fla_npu", writes="conv_states", refuses_gradient=True, opaque=True)
def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor | None = None,
    activation: str | None = "silu",
    pad_slot_id: int = -1,
    null_block_id: int = -1,
    head_num: int = 0,
) -> Tensor:
    """For prompts. With `head_num` the result is head, token, depth."""
    if pad_slot_id >= 0 or head_num < 0 or (head_num and x.shape[-1] % head_num):
        raise ArgumentError(f"pad_slot_id {pad_slot_id} must be negative, and head_num {head_num} divide x's channels")
    continues = torch.zeros_like(cache_indices) if has_initial_state is None else has_initial_state
    sequences = query_start_loc, cache_indices, continues, None
    out = convolve(x, weight, bias, conv_states, sequences, activation, null_block_id)
    return out.unflatten(1, (head_num, -1)).transpose(0, 1).contiguous() if head_num else out


@operator(namespace="fla_npu", schema=None, writes="conv_state", refuses_gradient=True)
def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    conv_state_indices: Tensor,
    query_start_loc: Tensor,
    num_accepted_tokens: Tensor | None = None,
    max_query_len: int = -1,
    null_block_id: int = -1,
    out: Tensor | None = None,
) -> Tensor:
    """For decoding. A sequence goes on from the last token that was accepted."""
    check_shape("out", out, *x.shape)
    sequences = query_start_loc, conv_state_indices, None, num_accepted_tokens
    result = convolve(x, weight, bias, conv_state, sequences, activation, null_block_id)
    return result if out is None else out.copy_(result)
