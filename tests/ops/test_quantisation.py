import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

E8M0 = torch_npu.float8_e8m0fnu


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


@pytest.mark.parametrize("options, axis", [({}, 1), ({"div_mode": False}, 2), ({"div_mode": False, "axis": -2}, 1)])
def test_the_axis_of_given_scales(options, axis):
    x, scales = torch.full((1, 2, 2), 8.0, device="npu"), torch.tensor([2.0, 4], device="npu")
    row = [16, 32] if options else [4, 2]
    assert torch_npu.npu_quantize(x, scales, None, torch.qint8, **options).movedim(axis, 2).tolist() == [[row, row]]


def assert_codes(codes, values):
    assert codes.dtype is torch.int8
    assert_close(codes.cpu().double(), values.clamp(-128, 127).double().cpu(), rtol=0, atol=0.501)


def test_quantising_a_norm():
    (x1, x2), (gamma, beta, scales, zeros) = torch.randn(2, 3, 8, device="npu"), torch.rand(4, 8, device="npu") + 0.1
    normed = F.rms_norm(x1 + x2, [8], gamma, 1e-6) + beta
    first, second, sums = torch_npu.npu_add_rms_norm_quant(x1, x2, gamma, scales / 50, 9 * zeros, beta, zeros)
    assert_codes(first, normed / scales * 50 + 9 * zeros)
    assert_codes(second, normed / zeros)
    assert torch.equal(sums, x1 + x2)
    assert_codes(
        torch_npu.npu_add_rms_norm_quant(x1, x2, gamma, scales, None, beta, div_mode=False)[0], normed * scales
    )
    narrow = torch_npu.npu_add_rms_norm_quant(x1, x2, gamma, scales / 400, None, beta, dst_type=torch.float8_e4m3fn)[0]
    assert_close(narrow.float(), (normed / scales * 400).clamp(-448, 448), rtol=2**-4, atol=2**-9)
    results = torch_npu.npu_add_rms_norm_dynamic_quant(x1, x2, gamma, smooth_scale2=scales, beta=beta)
    for codes, steps, values in zip(results[:2], results[3:], (normed, normed * scales), strict=True):
        assert_close(steps, values.abs().amax(1) / 127)
        assert_codes(codes, values / steps[:, None])


@pytest.mark.parametrize("quant_mode, swiglu_mode", [(1, 0), (0, 1), (1, 2)])
def test_dequant_swiglu_quant(quant_mode, swiglu_mode):
    x, bias = (torch.randint(-99, 99, (rows, 16), dtype=torch.int32, device="npu") for rows in (4, 2))
    weight_scale, row_scale, quant_scale = (
        torch.rand(shape, device="npu") / 4 + 0.1 for shape in ((2, 16), (4, 1), (2, 8))
    )
    options = {"weight_scale": weight_scale, "activation_scale": row_scale, "quant_scale": quant_scale, "bias": bias}
    options |= {"group_index": torch.tensor([1, 2], device="npu"), "quant_mode": quant_mode, "swiglu_mode": swiglu_mode}
    codes, steps = torch_npu.npu_dequant_swiglu_quant(x, **options)
    groups = [0, 1, 1]
    values = (x[:3] + bias[groups]) * weight_scale[groups] * row_scale[:3]
    values = values if swiglu_mode == 1 else values.roll(8, 1)  # by default the right half is the gate
    values = (
        torch_npu.npu_clipped_swiglu(values, interleaved=swiglu_mode == 1)
        if swiglu_mode
        else torch_npu.npu_swiglu(values)
    )
    assert_codes(
        codes[:3], values * quant_scale[groups] / steps[:3, None] if quant_mode else values / quant_scale[groups]
    )
    assert not codes[3].any() and (not quant_mode or codes[:3].abs().amax(1).tolist() == [127] * 3)


def test_mx_scales():
    x = torch.zeros(2, 70, device="npu")
    x[0, 0], x[0, 1], x[0, 69], x[1, 32], x[1, 33] = -500, 3, 2**-20, torch.inf, 1
    codes, scales = torch_npu.npu_dynamic_mx_quant(x, dst_type=torch.float8_e4m3fn)
    assert scales.tolist() == [[[127, 0], [99, 0]], [[0, 255], [0, 0]]]
    assert codes.float()[0, [0, 1, 69]].tolist() == [-448, 3, 256] and not codes.float()[1].any()
    codes, scales = torch_npu.npu_dynamic_mx_quant(x.T, axis=0, dst_type=torch.float8_e4m3fn, scale_alg=1)
    assert scales[:, 0].tolist() == [[128, 0], [99, 0]] and codes.float()[:2, 0].tolist() == [-256, 1.5]


@pytest.mark.parametrize(
    "round_mode, expected",
    [("rint", [7, 0, 2, 4, 6, 14, 9, 7]), ("round", [7, 1, 2, 5, 6, 15, 9, 7]), ("floor", [7, 0, 1, 4, 5, 15, 10, 6])],
)
def test_mx_float4(round_mode, expected):
    x = torch.tensor([7.5, 0.25, 0.75, 2.5, 3.5, -5, -0.6, 5.5], device="npu") * 4
    codes, scales = torch_npu.npu_dynamic_mx_quant(x, round_mode=round_mode)
    assert [byte >> shift & 15 for byte in codes.tolist() for shift in (0, 4)] == expected
    assert scales.tolist() == [[129, 0]]


@pytest.mark.parametrize("kind", [torch_npu.float8_e4m3fn, torch_npu.float4_e2m1fn_x2])
def test_mx_products(kind):
    """Small whole numbers times a power of two for each block lose nothing, so the product is exact."""

    def draw(*shape):
        values = torch.randint(-4, 5, (*shape, 3, 32)) * 2.0 ** torch.randint(-3, 3, (*shape, 3, 1))
        values = values.flatten(-2)[..., :90].npu()
        return values, *torch_npu.npu_dynamic_mx_quant(values, dst_type=kind)

    (x, left, row_scales), (weight, right, scales) = draw(3), draw(2, 5)
    right, scales, expected = right.mT, scales.transpose(1, 2), x @ weight.mT
    common = {"scale_dtype": E8M0, "output_dtype": torch.float32}
    options = {"pertoken_scale": row_scales, "pertoken_scale_dtype": E8M0, "x1_dtype": kind, "x2_dtype": kind}
    result = torch_npu.npu_quant_matmul(left, right[0], scales[0], group_sizes=[1, 1, 32], **options, **common)
    assert torch.equal(result, expected[0])
    options = {"per_token_scale": [row_scales], "per_token_scale_dtype": E8M0, "x_dtype": kind, "weight_dtype": kind}
    (result,) = torch_npu.npu_grouped_matmul(
        [left], [right], scale=[scales], group_list=[1, 3], split_item=2, **options, **common
    )
    assert torch.equal(result, torch.cat((expected[0, :1], expected[1, 1:])))


@pytest.mark.parametrize("dtype, largest, error", [(torch.int8, 127, 0.51), (torch.float8_e4m3fn, 448, 16)])
def test_a_scale_for_each_block(dtype, largest, error):
    x = torch.randn(2, 5, 7)
    x[0, :2, :4] = 0
    codes, scales = torch_npu.npu_dynamic_block_quant(x.npu(), dst_type=dtype, row_block_size=2, col_block_size=4)
    peaks = torch.nn.functional.max_pool2d(x.abs(), (2, 4), ceil_mode=True)
    assert_close(scales.cpu(), peaks / largest)
    steps = scales.cpu().repeat_interleave(2, 1).repeat_interleave(4, 2)[:, :5, :7]
    assert codes.dtype is dtype and ((codes.cpu().float() * steps - x).abs() <= error * steps).all()


def test_flat_quant():
    x, left, right = torch.randn(3, 2, 8), torch.randn(2, 2), torch.randn(8, 8)
    packed, scales = torch_npu.npu_kronecker_quant(x.npu(), left.npu(), right.npu(), 0.9)
    values = x.flatten(1) @ torch.kron(left.T.contiguous(), right)
    assert_close(scales.cpu(), values.abs().amax(1) * 0.9 / 7)
    codes = (packed.cpu() << torch.arange(28, -1, -4, dtype=torch.int32) >> 28).flatten(1)
    assert_close(codes.float(), (values / scales.cpu()[:, None]).round().clamp(-7, 7))


def test_swiglu_in_mx():
    x = torch.randn(3, 128)
    found = torch_npu.npu_swiglu_mx_quant(x.npu(), activate_left=True, dst_type=torch.float8_e4m3fn)
    gated = x[:, :64] * x[:, :64].sigmoid() * x[:, 64:]
    assert_close(found, torch_npu.npu_dynamic_mx_quant(gated.npu(), dst_type=torch.float8_e4m3fn))
