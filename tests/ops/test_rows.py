"""The operators that work on one row at a time. References are in float64, on the CPU."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def strided(shape, dtype, choose):
    """On npu, with some axes swapped in memory or cut from longer ones."""
    order = choose.sample(range(len(shape)), len(shape)) if choose.random() < 0.4 else range(len(shape))
    whole = torch.randn([shape[axis] + choose.choice([0, 0, 3]) for axis in order]).to(dtype).npu()
    return whole.permute([list(order).index(axis) for axis in range(len(shape))])[tuple(map(slice, shape))]


def close(result, expected):
    assert result.is_npu
    assert_close(result.cpu(), expected.to(result.dtype))


def exact(tensor):
    return tensor.cpu().double()


@pytest.fixture(params=range(6))
def draw(request):
    torch.manual_seed(request.param)
    return random.Random(request.param), DTYPES[request.param % 3]


def test_rms_norms(draw):
    choose, dtype = draw
    last = choose.choice([[choose.randint(65, 128)], [9, 11]])
    shape = [choose.randint(0, 4), choose.randint(1, 5), *last]
    x, other, gamma = (strided(each, dtype, choose) for each in (shape, shape, last))
    *added, sums = torch_npu.npu_add_rms_norm(x, other, gamma, 0.01)
    close(sums, exact(x) + exact(other))
    for rows, (out, factors) in ((sums, added), (x, torch.ops.npu.npu_rms_norm(x, gamma, 0.01))):
        assert (out.dtype, factors.dtype) == (dtype, torch.float32)
        close(out, F.rms_norm(exact(rows), last, exact(gamma), 0.01))
        close(factors, (exact(rows).square().mean(list(range(2, len(shape))), keepdim=True) + 0.01) ** -0.5)


def test_swiglu(draw):
    choose, dtype = draw
    shape, dim = [2 * choose.randint(1, 3), 4, 2 * choose.randint(1, 1500)], choose.randint(-3, 2)
    x = strided(shape, dtype, choose) * 30
    gate, other = exact(x).chunk(2, dim)
    close(torch_npu.npu_swiglu(x, dim), F.silu(gate) * other)


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rotary(draw, mode):
    choose, dtype = draw
    shape = [choose.randint(2, 20) for _ in range(choose.randint(2, 3))] + [12]
    table_shape = [choose.choice([1, extent]) for extent in shape[:-1]] + [12]
    x, key, cos, sin = (strided(each, dtype, choose) for each in (shape, shape, table_shape, table_shape))
    partner = torch.arange(12) ^ 1 if mode == "interleave" else (torch.arange(12) + 6) % 12
    signs = (torch.arange(12) - partner).sign()
    expected = [exact(each) * exact(cos) + exact(each)[..., partner] * signs * exact(sin) for each in (x, key)]
    close(torch_npu.npu_rotary_mul(x, cos, sin, mode), expected[0])
    results = torch_npu.npu_apply_rotary_pos_emb(x, key, cos, sin, rotary_mode=mode)
    assert results[0] is x and results[1] is key
    close(x, expected[0])
    close(key, expected[1])


def test_gradients_and_tracers_take_the_same_values():
    def layer(x, gamma, cos):
        normed = torch_npu.npu_add_rms_norm(x, torch_npu.npu_rms_norm(x, gamma)[0], gamma)[0]
        return torch_npu.npu_swiglu(torch_npu.npu_rotary_mul(normed, cos, 1 - cos))

    def plain(x, gamma, cos):
        normed = F.rms_norm(x + F.rms_norm(x, [8], gamma, 1e-6), [8], gamma, 1e-6)
        turned = normed * cos + torch.cat((-normed[:, 4:], normed[:, :4]), 1) * (1 - cos)
        return F.silu(turned[:, :4]) * turned[:, 4:]

    inputs = [torch.randn(shape, device="npu", requires_grad=True) for shape in ((5, 8), (8,), (1, 8))]
    gradients = [torch.autograd.grad(function(*inputs).sum(), inputs) for function in (layer, plain)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        assert_close(torch.compile(layer, backend="eager", fullgraph=True)(*inputs), layer(*inputs))


def turned(x, cos, sin, interleaved):
    """As complex numbers."""
    pairs = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    result = torch.complex(*pairs) * torch.complex(cos, sin)
    return torch.view_as_real(result).flatten(-2) if interleaved else torch.cat((result.real, result.imag), -1)


@pytest.mark.parametrize(
    "mode, cache_mode, axes",
    [("half", "default", [0, 0, 1, 2]), ("interleaved", "interleave", [0, 1, 2, 0]), ("half", "default", None)],
)
def test_rotating_by_position(mode, cache_mode, axes):
    positions, cache, query, key = torch.randint(9, (3, 5)), torch.randn(9, 8), torch.randn(5, 36), torch.randn(5, 12)
    chosen = positions[axes or [0] * 4].T
    cos, sin = cache[:, :4].gather(0, chosen)[:, None], cache[:, 4:].gather(0, chosen)[:, None]
    heads = [each.view(5, -1, 12) for each in (query, key)]
    expected = [torch.cat((turned(x[..., :8], cos, sin, mode != "half"), x[..., 8:]), -1).flatten(1) for x in heads]
    given = (positions if axes else positions[0]).npu(), query.npu(), key.npu()
    options = {"mrope_section": [2, 1, 1] if axes else [0, 0, 0], "rotary_mode": mode, "cache_mode": cache_mode}
    assert_close(torch_npu.npu_mrope(*given, cache.npu(), 12, **options), expected, check_device=False)
    if not axes:
        torch_npu._npu_rotary_embedding(*given, 12, cache.npu(), True)
        assert_close(given[1:], expected, check_device=False)


def test_interleave_rope():
    x, cos, sin = torch.randn(3, 2, 8), torch.randn(3, 1, 4), torch.randn(3, 1, 4)
    result = torch_npu.npu_interleave_rope(x.npu(), cos.repeat(1, 1, 2).npu(), sin.repeat(1, 1, 2).npu())
    close(result, turned(x, cos, sin, interleaved=True)[..., [0, 2, 4, 6, 1, 3, 5, 7]])


def test_other_activations_and_norms():
    x, gamma = torch.randn(3, 8, device="npu") * 6, torch.rand(8, device="npu")
    wide = exact(x)
    close(torch_npu.npu_gemma_rms_norm(x, gamma)[0], F.rms_norm(wide, [8], 1 + exact(gamma), 1e-6))
    close(torch_npu.npu_gelu(x), wide * (1 + torch.erf(wide / 2**0.5)) / 2)
    close(torch_npu.npu_gelu_backward(x / 9, x), wide / 9 * torch.func.grad(lambda each: F.gelu(each).sum())(wide))
    close(torch_npu.npu_silu(x), wide / (1 + (-wide).exp()))
    close(torch_npu.npu_fast_gelu(x), wide / (1 + (-1.702 * wide).exp()))
    for interleaved, (gate, other) in ((True, (wide[:, ::2], wide[:, 1::2])), (False, wide.chunk(2, 1))):
        expected = F.silu(2 * gate.clamp(max=3)) / 2 * (other.clamp(-3, 3) + 0.5) * torch.tensor([[1], [1], [0]])
        options = {"alpha": 2, "limit": 3, "bias": 0.5, "group_index": torch.tensor([1, 0, 1], device="npu")}
        close(torch_npu.npu_clipped_swiglu(x, interleaved=interleaved, **options), expected)


def test_top_k_top_p():
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3], device="npu").log().expand(4, 4)
    p, k = torch.tensor([1, 0.75, 0.75, 0], device="npu"), torch.tensor([2, 4, 3, 4], device="npu")
    kept = torch.tensor([[0, 1, 0, 1], [0, 1, 1, 1], [0, 1, 0, 1], [0, 1, 0, 0]], device="npu").bool()
    assert torch.equal(torch_npu.npu_top_k_top_p(logits, p, k), logits.where(kept, -torch.inf))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: torch_npu.npu_rms_norm(x, x[:, 0]), RuntimeError, "gamma of shape"),
        (lambda x: torch_npu.npu_add_rms_norm(x, x[:1], x[0]), RuntimeError, "x2 has shape"),
        (lambda x: torch_npu.npu_swiglu(x, 0), RuntimeError, "cannot halve"),
        (lambda x: torch_npu.npu_swiglu(x.int()), RuntimeError, "int32"),
        (lambda x: torch_npu.npu_rotary_mul(x, x[:2], x), RuntimeError, "does not broadcast"),
        (lambda x: torch_npu.npu_rotary_mul(x, x.cpu(), x), (RuntimeError, ValueError), "device"),
        (lambda x: torch_npu.npu_dynamic_quant(x, quant_mode="pertensor"), NotImplementedError, "pertensor"),
        (lambda x: torch_npu.npu_dynamic_quant(x, dst_type=torch_npu.hifloat8), NotImplementedError, "hifloat8"),
        (
            lambda x: torch_npu.npu_matmul_compress_dequant(x),
            AttributeError,
            "compress_dequant is not built",
        ),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3, 8, device="npu"))
