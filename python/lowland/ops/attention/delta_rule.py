"""Linear attention by the gated delta rule. Each head keeps a state S of value depth by key depth, and a token does

S *= exp(g);  S += beta * outer(v - S @ k, k);  out = scale * S @ q
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_axes, check_floats, check_indices, check_range, check_shape, prepare_to_write
from lowland.ops.attention.layouts import Span, end_to_end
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
    slots: Any,
    scale: Any,
    SIZES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """With `slots` the state after every token is kept, and otherwise the last, over the first."""
    query, key, value, beta, decay, key_decay = tokens
    key_heads, heads, value_depth = SIZES[0], SIZES[2], SIZES[3]
    head, sequence = tl.program_id(1).to(tl.int64), sequences + 3 * tl.program_id(2)
    first, count, source = tl.load(sequence), tl.load(sequence + 1), tl.load(sequence + 2)
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SIZES[1])
    is_row = row < value_depth
    in_state = states + head * state_strides[1] + row[:, None] * state_strides[2] + column[None, :] * state_strides[3]
    state = tl.load(in_state + source * state_strides[0], is_row[:, None], 0).to(tl.float32)
    for token in range(first, first + count):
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
            tl.store(in_state + tl.load(slots + token).to(tl.int64) * state_strides[0], state, is_row[:, None])
    if slots is None:
        tl.store(in_state + source * state_strides[0], state, is_row[:, None])


class _Tokens(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    beta: Tensor
    g: Tensor | None
    gk: Tensor | None

    def spans(self, lengths: Tensor, states: Tensor) -> list[Span]:
        """Checks all their shapes on the way."""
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
        if only_describes(lengths):
            return []
        return end_to_end("the sums of actual_seq_lengths", lengths.cumsum(0).tolist(), count)

    def follow(
        self, spans: list[Span], states: Tensor, sources: list[int], slots: Tensor | None, scale: float
    ) -> Tensor:
        """Each sequence starts from the state that `sources` names. Tokens after the last give zeros."""
        prepare_to_write("state", states)
        out, sizes = self.value.new_zeros(self.value.shape), (*self.query.shape[1:], *self.value.shape[1:])
        rows = [(*span, source) for span, source in zip(spans, sources, strict=True)]
        sequences = torch.tensor(rows, dtype=torch.int64, device="cpu").to(out.device)
        tokens = tuple(None if each is None else each.contiguous() for each in self)
        launch = _follow[(-(-sizes[3] // _ROWS), sizes[2], len(spans))]
        launch(out, tokens, states, states.stride(), sequences, slots, float(scale), sizes, _ROWS)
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
    tokens = _Tokens(query, key, value, beta, g, None)
    spans = tokens.spans(actual_seq_lengths, initial_state)
    check_shape("initial_state", initial_state, actual_seq_lengths.shape[0], *initial_state.shape[1:])
    states = initial_state.clone(memory_format=torch.contiguous_format)
    if only_describes(value):
        return value.new_empty(value.shape), states
    return tokens.follow(spans, states, list(range(len(spans))), None, 1 if scale is None else scale), states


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
    tokens = _Tokens(query, key, value, beta, g, gk)
    spans = tokens.spans(actual_seq_lengths, state)
    check_indices("ssm_state_indices", ssm_state_indices)
    if only_describes(value):
        return value.new_empty(value.shape)
    check_shape("ssm_state_indices", ssm_state_indices, len(query))
    check_range("ssm_state_indices", ssm_state_indices, 0, len(state))
    accepted = [1] * len(spans)
    if num_accepted_tokens is not None:
        check_indices("num_accepted_tokens", num_accepted_tokens)
        check_shape("num_accepted_tokens", num_accepted_tokens, len(spans))
        accepted = num_accepted_tokens.tolist()
    if any(not 1 <= count <= length for count, (_, length) in zip(accepted, spans, strict=True)):
        raise ArgumentError(f"num_accepted_tokens are {accepted}; expected from 1 to each of actual_seq_lengths")
    slots = ssm_state_indices.tolist()
    sources = [slots[first + count - 1] for count, (first, _) in zip(accepted, spans, strict=True)]
    return tokens.follow(spans, state, sources, ssm_state_indices.contiguous(), scale)
