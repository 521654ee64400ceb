"""Inductor's hand-written kernels."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

from .test_generated import DEVICES

ACCELERATORS = [each for each in DEVICES if each != "cpu"]


@pytest.mark.parametrize("device", ACCELERATORS)
def test_max_autotune_of_a_product(device):
    def work(x, y):
        return (x @ y).relu()

    x, y = torch.randn(16, 24, device=device), torch.randn(24, 16, device=device)
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 2}
    result, (code,) = run_and_get_code(torch.compile(work, options=options), x, y)
    assert "tl.dot" in code
    assert_close(result, work(x, y), rtol=1e-4, atol=1e-4)


def test_flex_attention_forward_and_backward():
    inputs = [torch.randn(1, 2, 200, 32, device="npu", requires_grad=True) for _ in range(3)]
    mask = create_block_mask(lambda batch, head, query, key: query >= key, None, None, 200, 200, device="npu")
    results = [
        torch.compile(flex_attention)(*inputs, lambda score, *_: score * 2, mask),
        F.scaled_dot_product_attention(*inputs, is_causal=True, scale=2 / 32**0.5),
    ]
    found, expected = ([each, *torch.autograd.grad(each.square().sum(), inputs)] for each in results)
    assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", ACCELERATORS)
def test_flex_decoding(device):
    query, key, value = (torch.randn(1, 1, length, 32, device=device) for length in (1, 300, 300))
    expected = F.scaled_dot_product_attention(query, key, value)
    assert_close(torch.compile(flex_attention)(query, key, value), expected, rtol=1e-4, atol=1e-4)


def test_flex_attention_under_autocast():
    x = torch.randn(1, 1, 128, 32, device="npu")
    with torch.autocast("npu", dtype=torch.bfloat16):
        result = torch.compile(flex_attention)(x, x, x)
    assert_close(result.float(), F.scaled_dot_product_attention(x, x, x), rtol=0.05, atol=0.05)
