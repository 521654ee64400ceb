"""The GPU's own ways to divide and convert give the CPU's answers."""

import pytest
import torch
import triton
import triton.language as tl

from ..compiler.test_rewrites import divide_by_product, divisions


@triton.jit
def divide(x, y, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    left, right = tl.load(x + i), tl.load(y + i)
    tl.store(out + 2 * i, left // right)
    tl.store(out + 2 * i + 1, left % right)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32])
def test_integers_of_every_size_divide(gpu, dtype):
    edges = torch.tensor([sign * (1 << bit) + step for bit in range(32) for step in (-1, 0, 1) for sign in (1, -1)])
    count = 1 << 16 if gpu.emulated else 1 << 24
    x, y = torch.randint(-(1 << 31), 1 << 31, (2, count)) >> torch.randint(32, (2, count))
    x[: len(edges) ** 2], y[: len(edges) ** 2] = torch.cartesian_prod(edges, edges).T
    x, y, out = (each.int().view(dtype) for each in (x, y, torch.zeros(2 * count)))
    gpu.agree(divide, (count // 1024,), x, y, out, 1024)


@triton.jit
def quantise(x, scales, out, codes, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    quotient = tl.load(x + i) / tl.load(scales + tl.program_id(0))
    tl.store(out + i, quotient)
    tl.store(codes + i, quotient)


def test_a_shared_divisor_rounds_rightly(gpu):
    rows = 1 << 8 if gpu.emulated else 1 << 16
    x, scales = (torch.randn(shape) * 2.0 ** torch.randint(-40, 40, shape) for shape in [(rows, 256), (rows,)])
    x[:, :5] = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan])
    scales[:6] = torch.tensor([0.0, -0.0, torch.inf, torch.nan, 2 - 2.0**-23, 2.0**-140])
    out, want = torch.zeros_like(x), x / scales[:, None]
    compiled = gpu.launch(quantise, (rows,), x, scales, out, x.to(torch.float8_e4m3fn), 256)
    assert "corrected_divide" in compiled.source
    assert torch.equal(out.isnan(), want.isnan())
    assert torch.equal(out.nan_to_num().view(torch.int32), want.nan_to_num().view(torch.int32))


@triton.jit
def convert(x, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


@pytest.mark.parametrize("narrow", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_half_and_every_fp8_converts_as_on_the_cpu(gpu, narrow):
    halves = torch.arange(-(1 << 15), 1 << 15).short().view(torch.float16)
    gpu.agree(convert, (64,), halves, torch.zeros(1 << 16).to(narrow), 1024)
    gpu.agree(convert, (1,), torch.arange(256).byte().view(narrow), torch.zeros(256).half(), 256)


@triton.jit
def narrow_choices(x, out):
    i = tl.arange(0, 256)
    value = tl.load(x + i)
    tl.store(out + i, 1 / (-value).to(tl.float32))
    tl.store(out + 256 + i, tl.clamp(value, -0.3, 0.3))
    tl.store(out + 512 + i, tl.maximum(value, 0.3, tl.PropagateNan.ALL) == 0.3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2])
def test_narrow_floats_are_negated_and_clamped_in_their_own_type(gpu, dtype):
    gpu.agree(narrow_choices, (1,), torch.randn(256).round(decimals=1).to(dtype), torch.zeros(768))


@triton.jit
def through_fp4(x, out):
    i = tl.arange(0, 256)
    text: tl.constexpr = """{ .reg .b8 p; .reg .b32 h;
        cvt.rn.satfinite.e2m1x2.f32 p, $2, $1; cvt.rn.f16x2.e2m1x2 h, p; prmt.b32 h, h, 0, 0x1032;
        fma.rn.f16x2 $0, h, h, h; }"""
    tl.store(out + i, tl.inline_asm_elementwise(text, "=r,f,f", [tl.load(x + i)], tl.float16, True, 2))


def test_inline_ptx_on_packed_elements(gpu):
    gpu.agree(through_fp4, (1,), torch.randn(256) * 3, torch.zeros(256))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_reciprocals_divide_exactly(gpu, dtype):
    for arguments in divisions(dtype):
        gpu.agree(divide_by_product, (1,), *arguments)
