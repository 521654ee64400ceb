"""torch.ops._C_ascend and fla_npu, which vllm-ascend builds from Ascend C."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from fla_npu.ops import ascendc
from torch.testing import assert_close

import lowland.ops.vllm.extension  # noqa: F401

from .samples import codes, floats, indices
from .test_delta_rule import DEPTH, HEADS, VALUE_DEPTH, draw, on_npu, reference

C = torch.ops._C_ascend


def run(operator, *arguments, **keywords):
    """Checks its schema and its fake kernel on the way."""
    torch.library.opcheck(operator.default, arguments, keywords, test_utils=("test_schema", "test_faketensor"))
    return operator(*arguments, **keywords)


def test_what_is_not_built_says_so_when_it_is_used():
    assert not hasattr(C, "npu_hc_post")
    with pytest.raises(AttributeError, match="_C_ascend.npu_hc_post is not built in lowland"):
        C.npu_hc_post()
    with pytest.raises(NotImplementedError, match="recurrent_kda is not built"):
        ascendc.recurrent_kda()


def test_norms():
    x1, x2, gamma, beta = floats(3, 8), floats(3, 8), floats(8), floats(8)
    for bias in (None, beta):
        out, _, sums = run(C.npu_add_rms_norm_bias, x1, x2, gamma, bias, 0.1)
        assert_close((out, sums), (F.rms_norm(x1 + x2, [8], gamma, 0.1) + (0 if bias is None else bias), x1 + x2))
    assert_close(run(C.npu_gemma_rms_norm, x1, gamma, 0.1)[0], F.rms_norm(x1, [8], 1 + gamma, 0.1))


@pytest.mark.parametrize("by_sequence", [False, True])
def test_lora(by_sequence):
    x, down, up, low, y = floats(6, 300), floats(3, 1, 5, 300), floats(3, 70, 5), floats(6, 5), floats(6, 80)
    adapters, expected_low, expected = [2, 2, -1, 0, 0, -1], low.clone(), y.clone()
    for token, adapter in enumerate(adapters):
        if adapter >= 0:
            expected_low[token] = 0.5 * down[adapter, 0] @ x[token]
            expected[token, 4:74] += up[adapter] @ expected_low[token]
    which = (indices(2, -1, 1, 0), indices(2, 1, 0, 2)) if by_sequence else (indices(*adapters),)
    shrink, expand = (C.sgmv_shrink, C.sgmv_expand) if by_sequence else (C.bgmv_shrink, C.bgmv_expand)
    run(shrink, x, down, *which, low, 0.5)
    run(expand, low, up, *which, y, 4, 70)
    assert_close((low, y), (expected_low, expected), rtol=1e-5, atol=1e-5)
    with pytest.raises(ValueError, match="indices holds 3"):
        shrink(x, down, which[0] + 1, *which[1:], low, 0.5)
    with pytest.raises(ValueError, match="not in y's 80 columns"):
        expand(low, up, *which, y, 11, 70)


@pytest.mark.parametrize("limit", [0.0, 9.0])
def test_gated_experts(limit):
    x, weight, scale, x_scale, ends = codes(5, 8), codes(2, 8, 6), floats(2, 6), floats(5), indices(1, 5)
    groups = indices(0, 1, 1, 1, 1)
    sums = torch.einsum("rk,rkn->rn", x.float(), weight.float()[groups])
    gate, other = (sums * scale[groups] * x_scale[:, None]).chunk(2, 1)
    values = F.silu(gate.clamp(max=limit)) * other.clamp(-limit, limit) if limit else F.silu(gate) * other
    results = [
        run(C.grouped_matmul_swiglu_quant_weight_nz, x, weight, scale, x_scale, ends, swiglu_limit=limit),
        run(
            C.grouped_matmul_swiglu_quant_weight_nz_tensor_list,
            x,
            [*weight],
            [*scale],
            x_scale,
            ends,
            swiglu_limit=limit,
        ),
        run(
            C.npu_dequant_swiglu_quant,
            sums.int(),
            **{"weight_scale": scale, "activation_scale": x_scale, "group_index": indices(1, 4)},
            **{"quant_mode": 1, "swiglu_mode": 1, "clamp_limit": limit},
        ),
    ]
    if not limit:
        results.append(torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, ends, scale, x_scale))
        results.append(torch_npu.npu_grouped_matmul_swiglu_quant_v2(x, [weight], [scale], x_scale, ends))
    for found, steps, *_ in results:
        assert_close(steps, values.abs().amax(1) / 127)
        assert_close(found.float(), values / steps[:, None], atol=0.51, rtol=0)


def convolved(inputs, weight, bias):
    """Of token, channel, with the earlier inputs first."""
    return F.silu(F.conv1d(inputs.T, weight.T[:, None], bias, groups=len(bias))).T


def test_a_convolution_of_prompts():
    x, weight, bias, cache = floats(9, 300), floats(4, 300), floats(300), floats(5, 3, 300)
    starts, slots, expected_cache = [0, 5, 7, 8, 9], [3, 1, 4, 0], cache.clone()
    expected = torch.zeros_like(x)
    for (first, stop), slot, continues in zip(itertools.pairwise(starts), slots, (1, 0, 1), strict=False):
        inputs = torch.cat((cache[slot] * continues, x[first:stop]))
        expected[first:stop], expected_cache[slot] = convolved(inputs, weight, bias), inputs[-3:]
    sequences = indices(*starts), indices(*slots), indices(1, 0, 1, 1).bool()
    found = run(torch.ops.fla_npu.causal_conv1d_fn, x, weight, bias, cache, *sequences, null_block_id=0, head_num=3)
    assert_close((found, cache), (expected.view(9, 3, 100).transpose(0, 1), expected_cache))


def test_a_convolution_goes_on_from_the_accepted_token():
    weight, bias, cache = floats(4, 6), floats(6), floats(2, 6, 5).mT
    history, accepted = cache[1, :3].clone(), 1
    for count, next_accepted in [(3, 2), (3, 3), (1, 1), (2, 1), (3, 1)]:
        x, out = floats(count, 6), floats(count, 6)
        where = {"conv_state_indices": indices(1), "query_start_loc": indices(0, count)}
        ascendc.causal_conv1d_update(
            x, cache, weight, bias, "silu", **where, num_accepted_tokens=indices(accepted), out=out
        )
        assert_close(out, convolved(torch.cat((history[-3:], x)), weight, bias))
        history, accepted = torch.cat((history, x[:next_accepted])), next_accepted
    with pytest.raises(ValueError, match="slots holds 2"):
        ascendc.causal_conv1d_update(x, cache, weight, **where | {"conv_state_indices": indices(2)})


def test_the_delta_rule_with_a_row_of_slots_for_each_sequence():
    tensors, state = draw(), torch.randn(9, HEADS, VALUE_DEPTH, DEPTH)
    slots = torch.tensor([[3, 1, 8, 5], [-1, -1, -1, -1], [0, 2, 7, 4]])
    counts = {"actual_seq_lengths": torch.tensor([1, 3, 1, 2]), "num_accepted_tokens": torch.tensor([4, 1, 2])}
    given = on_npu(tensors | counts | {"state": state, "ssm_state_indices": slots})
    out = run(
        torch.ops.fla_npu.recurrent_gated_delta_rule,
        *map(given.pop, ("query", "key", "value")),
        given["state"],
        **{name: each for name, each in given.items() if name != "state"},
        scale=0.5,
    )
    first, last = reference(state[5], range(1, 4), **tensors), reference(state[2], range(5, 7), **tensors)
    state[[3, 1, 8, 0, 2]], nothing = torch.cat((first[1], last[1])), torch.zeros(1, HEADS, VALUE_DEPTH)
    assert_close((out, given["state"]), (torch.cat((nothing, first[0], nothing, last[0])), state), check_device=False)


def test_the_forms_of_release_0_23():
    x, a, b, logs, shifts = floats(3, 8), floats(3, 2), floats(3, 2), floats(2), floats(2)
    found = run(C.moe_gating_top_k, x, 2, 1, 1, 1, 1, 0, False, 3.0, 0.0)
    assert_close(found[:2], (3 * x.topk(2).values.softmax(1), x.topk(2).indices.int()))
    rows, is_foreign = run(C.get_masked_input_and_mask, indices(3, 4, 7, 8, 21), 4, 8, 2, 20, 22)
    assert (rows.tolist(), is_foreign.tolist()) == ([0, 0, 3, 0, 7], [True, False, False, True, False])
    decay = -logs.exp() * (a + shifts).exp().log1p()
    assert_close(run(C.npu_fused_gdn_gating, logs, a, b, shifts), (decay[None], b.sigmoid()[None]))
    out, weight, bias, cache = floats(3, 8), floats(2, 8), floats(8), floats(2, 1, 8)
    for mode, past in enumerate((torch.zeros_like(x[:1]), x[2:])):
        run(
            C.npu_causal_conv1d_custom,
            out,
            x,
            weight,
            cache,
            bias,
            indices(0, 3),
            indices([1, 0]),
            None,
            None,
            1,
            -1,
            mode,
        )
        assert_close(out, convolved(torch.cat((past, x)), weight, bias))


def test_the_delta_rule_by_chunks():
    tensors, initial, ends = draw(), torch.randn(2, HEADS, VALUE_DEPTH, DEPTH), [0, 5, 7]
    q, k, v, beta, g = (each.transpose(0, 1) for each in tensors.values())
    keys, w, u, totals = (
        k.repeat_interleave(2, 0),
        torch.empty(HEADS, 7, DEPTH),
        torch.empty_like(v),
        torch.empty_like(g),
    )
    for at in (slice(0, 3), slice(3, 5), slice(5, 7)):  # what vllm-ascend's Triton kernels prepare
        totals[:, at] = g[:, at].cumsum(1)
        decay, strength = totals[:, at, None], beta[:, at, None]
        overlaps = (strength * keys[:, at] @ keys[:, at].mT * (decay - decay.mT).exp()).tril(-1)
        inverse = (torch.eye(at.stop - at.start) + overlaps).inverse()
        w[:, at], u[:, at] = inverse @ (strength * keys[:, at] * decay.exp()), inverse @ (strength * v[:, at])
    (q, k, w, u, totals), chunks = (
        (each[None].npu() for each in (q, k, w, u, totals)),
        {"cu_seqlens": ends, "chunk_size": 3},
    )
    h, values, states = run(C.chunk_gated_delta_rule_fwd_h, k, w, u, totals, initial_state=initial.mT.npu(), **chunks)
    out = run(C.chunk_fwd_o, q, k, values, h, 0.5, g=totals, **chunks)
    first, last = reference(initial[0], range(5), **tensors), reference(initial[1], range(5, 7), **tensors)
    assert_close(out[0].cpu().transpose(0, 1), torch.cat((first[0], last[0])))
    assert_close(states.cpu().mT, torch.stack((first[1][-1], last[1][-1])))
