"""sgl_kernel_npu, and the other names that SGLang's Ascend back end uses."""

import importlib
import random

import pytest
import sgl_kernel_npu  # noqa: F401
import torch
import torch_npu
from sgl_kernel_npu.operators import mem_cache, norm, rope, sample, sampler
from sgl_kernel_npu.operators.utils.registry import UnsupportedGenerationError, get_impl
from torch.testing import assert_close

PAGE, DEPTH = 4, 8


@pytest.mark.parametrize("seed", range(8))
def test_new_tokens_fill_their_last_page_and_then_free_ones(seed):
    choose = random.Random(seed)
    pages = choose.sample(range(1, 200), 199)
    prefixes = [choose.randrange(10) for _ in range(5)]
    lengths = [prefix + choose.randrange(1, 11) for prefix in prefixes]
    last = [pages.pop() * PAGE + (prefix - 1) % PAGE if prefix else -1 for prefix in prefixes]
    free, expected = iter(pages), []
    for prefix, length, slot in zip(prefixes, lengths, last, strict=True):
        for position in range(prefix, length):
            expected.append(slot := slot + 1 if position % PAGE else next(free) * PAGE)
    out = torch.empty(len(expected), dtype=torch.int64, device="npu")
    given = [torch.tensor(each, device="npu") for each in (prefixes, lengths, last, pages)]
    mem_cache.alloc_extend_indices(*given, PAGE, out, 64)
    assert out.tolist() == expected
    with pytest.raises(ValueError, match="new pages, and 0 are free"):
        mem_cache.alloc_extend_indices(*given[:3], given[3][:0], PAGE, out, 64)


def slots(*pages):
    return (torch.tensor(pages)[:, None] * PAGE + torch.arange(PAGE)).flatten()


def test_pages_go_to_the_host_and_come_back_elsewhere():
    device, host = torch.randn(2, 3, 5, PAGE, 2, DEPTH, device="npu"), torch.zeros(2, 6, 3, PAGE, 2, DEPTH)
    mem_cache.transfer_kv_all_layer_kv_split_lf_pf(
        slots(3, 1).npu(), slots(0, 5), device[0], host[0], device[1], host[1], page_size=PAGE
    )
    assert torch.equal(host[:, 5], device[:, :, 1].cpu()) and not host[:, 1:5].any()
    expected = device.clone()
    expected[:, 2, [4, 0]] = device[:, 2, [1, 3]]
    caches, layers = (device[0], host[0], device[1], host[1]), {"device_layer_id": 2, "host_layer_id": 2}
    mem_cache.transfer_kv_per_layer_kv_split_pf_lf(slots(4, 0).npu(), slots(5, 0), *caches, page_size=PAGE, **layers)
    assert torch.equal(device, expected)
    with pytest.raises((ValueError, IndexError), match="host_indices"):
        mem_cache.transfer_kv_per_layer_kv_split_pf_lf(slots(0).npu(), slots(6), *caches, page_size=PAGE, **layers)


def rotated(heads, angles, is_neox_style):
    """As many of each head's first elements as `angles` reach, as complex numbers."""
    reach, result = 2 * angles.shape[1], heads.clone()
    parts = (slice(reach // 2), slice(reach // 2, reach)) if is_neox_style else (slice(0, reach, 2), slice(1, reach, 2))
    turned = torch.complex(heads[..., parts[0]], heads[..., parts[1]]) * torch.exp(1j * angles)[:, None]
    result[..., parts[0]], result[..., parts[1]] = turned.real, turned.imag
    return result


@pytest.mark.parametrize("is_neox_style", [True, False])
@pytest.mark.parametrize("reach", [DEPTH, DEPTH // 2])
def test_rotations(is_neox_style, reach):
    heads, angles, weights = torch.randn(3, 8, DEPTH), torch.randn(3, reach // 2), torch.randn(2, DEPTH)
    (query, key, value), whole = heads.split((4, 2, 2), 1), heads.npu()
    cos_sin = torch.cat((angles.cos(), angles.sin()), 1).npu()
    results = rope.fused_rope_qk_mqa(whole[:, :4], whole[:, 4:6], cos_sin, reach, is_neox_style, impl="triton")
    assert_close([each.cpu() for each in results], [rotated(each, angles, is_neox_style) for each in (query, key)])

    tables = [each.repeat(1, 2)[:, None, None].npu() for each in (angles.sin(), angles.cos())]
    sizes = 4 * DEPTH, 2 * DEPTH, DEPTH
    results = norm.split_qkv_rmsnorm_rope(
        whole.flatten(1), *tables, *sizes, 1e-6, *weights.npu(), is_neox_style=is_neox_style
    )
    normalised = [torch.rms_norm(x, [DEPTH], weight, 1e-6) for x, weight in zip((query, key), weights, strict=True)]
    expected = [rotated(each, angles, is_neox_style) for each in normalised] + [value]
    assert_close([each.cpu() for each in results], [each.flatten(1) for each in expected])
    assert torch.equal(whole.cpu(), heads)


def test_a_grammar_leaves_only_its_tokens():
    logits = torch.arange(80.0, device="npu").view(2, 40)
    sampler.apply_token_bitmask(logits, torch.tensor([[-(2**31) + 4, 0], [0, 0x102]], dtype=torch.int32, device="npu"))
    assert logits.isfinite().nonzero().tolist() == [[0, 2], [0, 31], [1, 33]]
    assert sample.row_argmax(logits).tolist() == [31, 33]


def test_an_operator_that_is_not_built_is_imported_and_then_raises():
    from sgl_kernel_npu.operators.moe import moe_routing

    for use in (moe_routing, lambda: get_impl(moe_routing)):
        with pytest.raises(UnsupportedGenerationError, match=r"operators\.moe\.moe_routing is not built"):
            use()
    assert get_impl(norm.rms_norm) is norm.rms_norm


def test_the_private_names_that_it_starts_with(monkeypatch):
    for module in ("dynamo.trace_rule", "multiprocessing.reductions", "npu._backends"):
        importlib.import_module(f"torch_npu.{module}")
    importlib.import_module("torchair.ge_concrete_graph.ge_converter.experimental.patch_for_hcom_allreduce")
    monkeypatch.setattr(torch.profiler, "profile", None)
    torch_npu._apply_patches([["profiler.profile", torch_npu.profiler.profile]])
    assert torch.profiler.profile is torch_npu.profiler.profile
