"""Linear attention by the gated delta rule. Each head keeps a state S of value depth by key depth, and a token does

S *= exp(g);  S += beta * outer(v - S @ k, k);  out = scale * S @ q
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_axes, check_floats, check_indices, check_range, check_shape, prepare_to_write
from lowland.ops.declaration import operator
from lowland.tracers import only_describes

tl: Any = lowland.language

_ROWS = 16  # of a state; they do not affect one another


@jit
def _follow(
    out: Any,
    tokens: Any,
    states: Any,
    state_strides: Any,
    sequences: Any,
    limits: Any,
    scale: Any,
    SIZES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """With `slots` the state after every token is kept, and otherwise the last, over the first."""
    query, key, value, beta, decay, key_decay = tokens
    key_heads, heads, value_depth = SIZES[0], SIZES[2], SIZES[3]
    bounds, slots, accepted = sequences
    token_count, state_count, table_width = limits
    head, sequence = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    first, stop, source = tl.load(bounds + sequence), tl.load(bounds + sequence + 1), sequence
    if (first < 0) | (stop <= first) | (stop > token_count):
        return
    if slots is not None:
        skipped = 0 if accepted is None else tl.load(accepted + sequence).to(tl.int64) - 1
        room = stop - first if table_width is None else table_width
        if (skipped < 0) | (skipped >= room) | (stop - first > room):
            return
        own_slots = slots + (first if table_width is None else sequence * table_width)
        source = tl.load(own_slots + skipped).to(tl.int64)
        if (source < 0) | (source >= state_count):
            return
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SIZES[1])
    is_row = row < value_depth
    in_state = states + head * state_strides[1] + row[:, None] * state_strides[2] + column[None, :] * state_strides[3]
    state = tl.load(in_state + source * state_strides[0], is_row[:, None], 0).to(tl.float32)
    for token in range(first, stop):
        at, in_keys = token * heads + head, (token * key_heads + head // (heads // key_heads)) * SIZES[1] + column
        if decay is not None:
            state *= tl.exp(tl.load(decay + at).to(tl.float32))
        if key_decay is not None:
            state *= tl.exp(tl.load(key_decay + at * SIZES[1] + column).to(tl.float32))[None, :]
        direction = tl.load(key + in_keys).to(tl.float32)[None, :]
        error = tl.load(value + at * value_depth + row, is_row, 0).to(tl.float32) - tl.sum(state * direction, 1)
        state += (error * tl.load(beta + at).to(tl.float32))[:, None] * direction
        mixed = tl.sum(state * tl.load(query + in_keys).to(tl.float32)[None, :], 1)
        tl.store(out + at * value_depth + row, mixed * scale, is_row)
        if slots is not None:
            slot = tl.load(own_slots + (token - first)).to(tl.int64)
            tl.store(in_state + slot * state_strides[0], state, is_row[:, None] & (slot >= 0) & (slot < state_count))
    if slots is None:
        tl.store(in_state + source * state_strides[0], state, is_row[:, None])


class Tokens(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    beta: Tensor
    g: Tensor | None
    gk: Tensor | None

    def check(self, lengths: Tensor, states: Tensor) -> None:
        check_floats(state=states, **{name: each for name, each in self._asdict().items() if each is not None})
        check_axes("query", self.query, 3)
        check_axes("value", self.value, 3)
        (count, key_heads, depth), (heads, value_depth) = self.query.shape, self.value.shape[1:]
        if not key_heads or not depth or heads % key_heads:
            raise ArgumentError(f"query of {list(self.query.shape)} does not fit value of {list(self.value.shape)}")
        check_shape("key", self.key, count, key_heads, depth)
        check_shape("value", self.value, count, heads, value_depth)
        check_shape("beta", self.beta, count, heads)
        check_shape("g", self.g, count, heads)
        check_shape("gk", self.gk, count, heads, depth)
        check_shape("the state", states, *states.shape[:1], heads, value_depth, depth)
        check_indices("actual_seq_lengths", lengths, 1)

    def bounds(self, lengths: Tensor) -> Tensor:
        """The running totals. They stay on the device, so that a graph can replay the call."""
        check_range("actual_seq_lengths", lengths, 0, len(self.query) + 1)
        totals = lengths.cumsum(0)
        check_range("the sum of actual_seq_lengths", totals[-1:], 0, len(self.query) + 1)
        return totals

    def follow(
        self, states: Tensor, bounds: Tensor, slots: Tensor | None, accepted: Tensor | None, scale: float
    ) -> Tensor:
        """`slots` has an entry for each token, or a row for each sequence. Tokens of no sequence give zeros."""
        prepare_to_write("state", states)
        out, sizes = self.value.new_zeros(self.value.shape), (*self.query.shape[1:], *self.value.shape[1:])
        tokens, sequences = (
            tuple(None if each is None else each.contiguous() for each in tensors)
            for tensors in (self, (bounds, slots, accepted))
        )
        limits = len(out), len(states), slots.shape[1] if slots is not None and slots.dim() == 2 else None
        launch = _follow[(-(-sizes[3] // _ROWS), sizes[2], max(len(bounds) - 1, 0))]
        launch(out, tokens, states, states.stride(), sequences, limits, float(scale), sizes, _ROWS)
        return out


@operator(refuses_gradient=True, opaque=True)
def npu_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    beta: Tensor | None = None,
    initial_state: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    scale: float | None = None,
    g: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The outputs of sequences that lie end to end, and each one's last state."""
    if beta is None or initial_state is None or actual_seq_lengths is None:
        raise ArgumentError("it needs beta, initial_state and actual_seq_lengths")
    tokens = Tokens(query, key, value, beta, g, None)
    tokens.check(actual_seq_lengths, initial_state)
    check_shape("initial_state", initial_state, actual_seq_lengths.shape[0], *initial_state.shape[1:])
    states = initial_state.clone(memory_format=torch.contiguous_format)
    if only_describes(value):
        return value.new_empty(value.shape), states
    bounds = pad(tokens.bounds(actual_seq_lengths), (1, 0))
    return tokens.follow(states, bounds, None, None, 1 if scale is None else scale), states


@operator(writes="state", refuses_gradient=True, opaque=True)
def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor | None = None,
    scale: float | None = None,
    actual_seq_lengths: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """Token t leaves its state in `state[ssm_state_indices[t]]`. A sequence starts from that of its last accepted."""
    if beta is None or scale is None or actual_seq_lengths is None or ssm_state_indices is None:
        raise ArgumentError("it needs beta, scale, actual_seq_lengths and ssm_state_indices")
    tokens = Tokens(query, key, value, beta, g, gk)
    tokens.check(actual_seq_lengths, state)
    check_indices("ssm_state_indices", ssm_state_indices)
    if only_describes(value):
        return value.new_empty(value.shape)
    check_shape("ssm_state_indices", ssm_state_indices, len(query))
    check_range("ssm_state_indices", ssm_state_indices, 0, len(state))
    bounds = pad(tokens.bounds(actual_seq_lengths), (1, 0))
    if num_accepted_tokens is not None:
        check_indices("num_accepted_tokens", num_accepted_tokens)
        check_shape("num_accepted_tokens", num_accepted_tokens, len(actual_seq_lengths))
        check_range("num_accepted_tokens", num_accepted_tokens, 1, len(query) + 1)
        check_range("actual_seq_lengths - num_accepted_tokens", actual_seq_lengths - num_accepted_tokens, 0, len(query))
    return tokens.follow(state, bounds, ssm_state_indices, num_accepted_tokens, scale)
