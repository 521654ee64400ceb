"""The gated delta rule as fla_npu spells it."""

from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_range, check_shape
from lowland.ops.declaration import operator
from lowland.ops.linear.delta_rule import Tokens
from lowland.tracers import only_describes


@operator(namespace="fla_npu", writes="state", refuses_gradient=True, opaque=True)
def recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor,
    scale: float,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """`npu_recurrent_gated_delta_rule`, but the first length counts tokens to leave out, and a negative slot pads."""
    tokens, slots = Tokens(query, key, value, beta, g, gk), ssm_state_indices
    tokens.check(actual_seq_lengths, state)
    check_indices("ssm_state_indices", slots, 1, 2)
    count = len(actual_seq_lengths) - 1
    if len(slots) < (len(query) if slots.dim() == 1 else count):
        raise ArgumentError(f"ssm_state_indices has shape {list(slots.shape)}; expected a slot for each token")
    if only_describes(value):
        return value.new_empty(value.shape)
    check_range("ssm_state_indices", slots, -(2**31), len(state))
    if slots.dim() == 2:
        check_range("actual_seq_lengths", actual_seq_lengths[1:], 0, slots.shape[1] + 1)
    if num_accepted_tokens is not None:
        check_indices("num_accepted_tokens", num_accepted_tokens)
        check_shape("num_accepted_tokens", num_accepted_tokens, count)
        room = actual_seq_lengths[1:].clamp(min=1) if slots.dim() == 1 else slots.shape[1]
        check_range("a sequence's slots less num_accepted_tokens", room - num_accepted_tokens, 0, slots.shape[-1] + 1)
    return tokens.follow(state, tokens.bounds(actual_seq_lengths), slots, num_accepted_tokens, scale)
