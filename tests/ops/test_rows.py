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


@pytest.mark.parametrize("width", [8, 5000])
def test_dynamic_quant(width):
    x, smooth = torch.randn(2, 3, width).half(), torch.rand(2, width).half()
    x[0, 1] = 0
    groups = torch.tensor([4, 6], dtype=torch.int32)
    codes, scales = torch_npu.npu_dynamic_quant(x.npu(), smooth_scales=smooth.npu(), group_index=groups.npu())
    smoothed = x.float() * smooth[[0, 0, 0, 0, 1, 1]].view(x.shape)
    expected = smoothed.abs().amax(-1) / 127
    assert torch.equal(scales.cpu(), expected)
    assert torch.equal(codes.cpu(), (smoothed / expected[..., None]).nan_to_num().round().to(torch.int8))


def test_dynamic_quant_to_other_types():
    x = torch.tensor([[7.0, -7, 1, 0, 2.5, -3.5, 0, -1], [1, float("nan"), 0, 0, 0, 0, 0, 0]], device="npu")
    codes, scales = torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2)
    assert codes[0].item() & 0xFFFFFFFF == 0xF0C20197 and scales[0] == 1 and scales[1].isnan()
    codes, scales = torch_npu.npu_dynamic_quant(x[:1], dst_type=torch_npu.float8_e4m3fn)
    assert codes.dtype is torch.float8_e4m3fn and torch.equal(codes.float() * scales, x[:1])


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
        (lambda x: torch_npu.npu_lightning_indexer(x), AttributeError, "npu_lightning_indexer is not built"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3, 8, device="npu"))
