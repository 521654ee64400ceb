"""The steps of Qwen3-Next's linear attention. Later releases of vllm-ascend take most of them from fla_npu."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_floats, check_shape, not_built
from lowland.ops.attention.layouts import end_to_end
from lowland.ops.declaration import operator
from lowland.ops.linear.convolution import convolve


@operator(namespace="_C_ascend", refuses_gradient=True, opaque=True)
def npu_fused_gdn_gating(
    A_log: Tensor, a: Tensor, b: Tensor, dt_bias: Tensor, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Tensor, Tensor]:
    """The delta rule's decay and strength, each as 1, token, head."""
    check_floats(A_log=A_log, a=a, b=b, dt_bias=dt_bias)
    check_axes("a", a, 2)
    check_shape("b", b, *a.shape)
    check_shape("A_log", A_log, a.shape[1])
    check_shape("dt_bias", dt_bias, a.shape[1])
    decay = -A_log.float().exp() * torch.nn.functional.softplus(a.float() + dt_bias, beta, threshold)
    return decay[None].contiguous(), b.sigmoid()[None].contiguous()


@operator(namespace="_C_ascend", writes="output conv_state", refuses_gradient=True, opaque=True)
def npu_causal_conv1d_custom(
    output: Tensor,
    x: Tensor,
    weight: Tensor,
    conv_state: Tensor,
    bias_opt: Tensor | None,
    query_start_loc_opt: Tensor,
    cache_indices_opt: Tensor,
    initial_state_mode_opt: Tensor | None,
    num_accepted_tokens_opt: Tensor | None,
    activation_mode: int,
    pad_slot_id: int,
    run_mode: int,
) -> None:
    """`causal_conv1d_fn`, or with `run_mode` 1 `causal_conv1d_update`. Of a row of slots, the first counts."""
    check_choice("run_mode", run_mode, (0, 1))
    check_choice("activation_mode", activation_mode, (0, 1))
    check_shape("output", output, *x.shape)
    slots = cache_indices_opt[:, 0] if cache_indices_opt.dim() == 2 else cache_indices_opt
    continues = torch.zeros_like(slots) if initial_state_mode_opt is None and not run_mode else initial_state_mode_opt
    sequences = query_start_loc_opt, slots, continues, num_accepted_tokens_opt
    output.copy_(convolve(x, weight, bias_opt, conv_state, sequences, "silu" if activation_mode else None, pad_slot_id))


def _chunks(key: Tensor, cu_seqlens: Sequence[int] | None, size: int) -> Iterator[tuple[int, int, int, slice]]:
    """For each: its sequence, its entry of the batch, its number within that entry, and its tokens."""
    if size < 1 or (cu_seqlens and (len(key) != 1 or cu_seqlens[0])):
        raise ArgumentError(f"chunk_size is {size}; expected at least 1, and cu_seqlens from 0 only for a batch of 1")
    spans = end_to_end("cu_seqlens", list(cu_seqlens[1:]), key.shape[2]) if cu_seqlens else [(0, key.shape[2])]
    for entry in range(len(key)):
        numbers = itertools.count()
        for sequence, (first, count) in enumerate(spans, entry):
            for start in range(first, first + count, size):
                yield sequence, entry, next(numbers), slice(start, min(start + size, first + count))


def _for_each_head(name: str, keys: Tensor, values: Tensor) -> Tensor:
    """Both are batch, head, token, depth. Heads of values share those of keys."""
    check_floats(**{name: keys, "the values": values})
    check_axes(name, keys, 4)
    check_shape("the values", values, len(keys), *values.shape[1:2], keys.shape[2], *values.shape[-1:])
    if not keys.shape[1] or values.shape[1] % keys.shape[1]:
        raise ArgumentError(f"{values.shape[1]} heads of values cannot share {keys.shape[1]} of {name}")
    return keys.float().repeat_interleave(values.shape[1] // keys.shape[1], 1)


@operator(
    namespace="_C_ascend",
    unbuilt={"Tensor?": "gk", "bool?": "use_exp2 transpose_state_layout"},
    refuses_gradient=True,
    opaque=True,
)
def chunk_gated_delta_rule_fwd_h(
    k: Tensor,
    w: Tensor,
    u: Tensor,
    g: Tensor,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool | None = False,
    chunk_size: int = 64,
    save_new_value: bool | None = True,
    cu_seqlens: Sequence[int] | None = None,
    chunk_indices: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The state before each chunk, the values less what it predicts, and each sequence's last state.

    `g` is the running total of the decay within its chunk. All three are always given.
    """
    keys, mixed, chunks = _for_each_head("k", k, u), _for_each_head("w", w, u), list(_chunks(k, cu_seqlens, chunk_size))
    shape = len(cu_seqlens) - 1 if cu_seqlens else len(k), u.shape[1], k.shape[3], u.shape[3]
    check_shape("w", mixed, *keys.shape)
    check_shape("g", g, *u.shape[:3])
    check_shape("initial_state", initial_state, *shape)
    states = keys.new_zeros(shape) if initial_state is None else keys.new_empty(shape).copy_(initial_state)
    before, values = k.new_empty(*u.shape[:2], len(chunks) // max(len(k), 1), *shape[2:]), u.new_zeros(u.shape)
    for sequence, entry, number, tokens in chunks:
        state, decay = states[sequence], g[entry, :, tokens, None].float()
        before[entry, :, number] = state
        values[entry, :, tokens] = errors = u[entry, :, tokens] - mixed[entry, :, tokens] @ state
        state.mul_(decay[:, -1:].exp()).baddbmm_(keys[entry, :, tokens].mT, errors * (decay[:, -1:] - decay).exp())
    return before, values, states


@operator(
    namespace="_C_ascend",
    unbuilt={"Tensor?": "g_gamma", "bool?": "transpose_state_layout"},
    refuses_gradient=True,
    opaque=True,
)
def chunk_fwd_o(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    h: Tensor,
    scale: float,
    *,
    g: Tensor | None = None,
    cu_seqlens: Sequence[int] | None = None,
    chunk_indices: Sequence[int] | None = None,
    chunk_size: int = 64,
) -> Tensor:
    """The outputs, from the first two results of `chunk_gated_delta_rule_fwd_h`."""
    if g is None:
        raise not_built("a call without g")
    queries, keys, chunks = (
        _for_each_head("q", q, v),
        _for_each_head("k", k, v),
        list(_chunks(k, cu_seqlens, chunk_size)),
    )
    check_shape("q", q, *k.shape)
    check_shape("g", g, *v.shape[:3])
    check_shape("h", h, *v.shape[:2], len(chunks) // max(len(k), 1), k.shape[3], v.shape[3])
    out = v.new_zeros(v.shape)
    for _, entry, number, tokens in chunks:
        own, decay = queries[entry, :, tokens], g[entry, :, tokens, None].float()
        scores = (own @ keys[entry, :, tokens].mT * (decay - decay.mT).exp()).tril()
        earlier = own @ h[entry, :, number].float() * decay.exp()
        out[entry, :, tokens] = scale * (earlier + scores @ v[entry, :, tokens].float())
    return out
