import random

import pytest
import torch
import torch_npu
from torch.testing import assert_close


def codes(*shape, limit=128):
    return torch.randint(-limit, limit, shape, dtype=torch.int8)


def on_npu(**values):
    return {
        name: [each.npu() for each in value] if isinstance(value, list) else value.npu()
        for name, value in values.items()
    }


@pytest.mark.parametrize("seed", range(8))
def test_quant_matmul(seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    rows, depth, columns = [1, 2, 7, 150][seed % 4], choose.randint(2, 2100), choose.randint(2, 90)
    x1, x2 = codes(*[[], [2], [3, 1]][seed % 3], rows, depth), codes(*[2] * (seed % 4 == 1), depth, columns)
    x2 = x2.mT.contiguous().mT if seed < 4 else x2
    scale, pertoken = torch.rand(columns) / 1000, torch.rand(rows)
    bias = torch.randn(columns) if seed % 2 else torch.randint(-9999, 9999, (columns,), dtype=torch.int32)
    product = x1.double() @ x2.double()
    expected = product * scale * pertoken[:, None] + bias if seed % 2 else (product + bias) * scale * pertoken[:, None]
    arguments = on_npu(x1=x1, x2=x2, scale=scale)
    options = on_npu(pertoken_scale=pertoken, bias=bias)
    result = torch_npu.npu_quant_matmul(**arguments, **options, output_dtype=torch.float32)
    assert result.is_npu
    assert_close(result.cpu(), expected.float())
    assert torch.equal(torch.ops.npu.npu_quant_matmul(**arguments, output_dtype=3).cpu(), product.int())


def test_packed_scales_and_int4():
    x1, x2, one = codes(5, 16, limit=8), codes(24, 16, limit=8), torch.ones(1, device="npu")
    left, right = (torch_npu.npu_quantize(each.float().npu(), one, None, torch.quint4x2, -1) for each in (x1, x2))
    assert torch.equal(torch_npu.npu_convert_weight_to_int4pack(x2.int().npu()), right)
    with pytest.raises(NotImplementedError, match="int8 and int4"):
        torch_npu.npu_quant_matmul(x1.npu(), right.T, one)
    packed = torch_npu.npu_trans_quant_param(one * 0.75, one * -20)
    expected = (x1.float() @ x2.float().T * 0.75 - 20).round().clamp(-128, 127).to(torch.int8)
    assert left.shape == (5, 2) and torch.equal(torch_npu.npu_quant_matmul(left, right.T, packed).cpu(), expected)


@pytest.mark.parametrize("list_type", [0, 1, 2])
@pytest.mark.parametrize("kind", ["floats", "codes", "weight codes"])
def test_grouped_matmul(kind, list_type):
    sizes = torch.tensor([3, 0, 5, 1])
    group_list = [sizes.cumsum(0), sizes, torch.tensor([[0, 3], [2, 5], [3, 1], [0, 0]])][list_type]
    groups = torch.repeat_interleave(sizes)
    x, weight, steps, bias = torch.randn(11, 20), codes(4, 20, 6), torch.rand(4, 6) / 100, torch.randn(4, 6)
    restored, row_scale = weight * steps[:, None], torch.ones(11)
    if kind == "floats":
        arguments = on_npu(x=[x], weight=list(restored), bias=list(bias))
    elif kind == "codes":
        x, row_scale = codes(11, 20), torch.rand(11) / 100
        arguments = on_npu(x=[x], weight=[weight], bias=[bias], scale=[steps], per_token_scale=[row_scale])
    else:
        restored = (weight + 2.0) * steps[:, None]
        arguments = on_npu(
            x=[x], weight=[weight], bias=[bias], antiquant_scale=[steps], antiquant_offset=[0 * steps + 2]
        )
    expected = (torch.einsum("mk,mkn->mn", (x * row_scale[:, None])[:9], restored[groups]) + bias[groups]).relu()
    options = {"group_list": group_list.npu(), "group_list_type": list_type, "group_type": 0, "act_type": 1}
    (result,) = torch_npu.npu_grouped_matmul(**arguments, **options, split_item=3, output_dtype=torch.float32)
    assert_close(result.cpu(), torch.cat((expected, torch.zeros(2, 6))), rtol=1e-4, atol=1e-4)


def test_grouped_matmul_of_separate_tensors_and_along_depth():
    x, weight = (
        [torch.randn(2, 3, 4).npu(), torch.randn(5, 6).npu()],
        [torch.randn(4, 7).npu(), torch.randn(6, 2).npu()],
    )
    assert_close(torch.ops.npu.npu_grouped_matmul(x, weight, group_type=-1), [x[0] @ weight[0], x[1] @ weight[1]])
    ends = torch.tensor([2, 6], device="npu")
    (result,) = torch_npu.npu_grouped_matmul(x[1:], weight[1:], group_list=ends, group_type=2, split_item=3)
    assert_close(result, torch.stack((x[1][:, :2] @ weight[1][:2], x[1][:, 2:] @ weight[1][2:])))


def test_bytes_that_are_said_to_be_int8_are_signed():
    x1, x2, one = codes(3, 8).npu(), codes(8, 4).npu(), torch.ones(1, device="npu")
    result = torch_npu.npu_quant_matmul(x1.view(torch.uint8), x2, one, x1_dtype=torch.int8, output_dtype=torch.int32)
    assert torch.equal(result.cpu(), x1.cpu().int() @ x2.cpu().int())


def test_weight_quant_batchmatmul():
    x, weight, bias = torch.randn(3, 10), codes(10, 8, limit=8), torch.randn(1, 8)
    steps, shifts = torch.rand(2, 3, 8)
    runs = torch.arange(10) // 4
    expected = x @ ((weight + shifts[runs]) * steps[runs]) + bias
    options = on_npu(x=x, antiquant_scale=steps, antiquant_offset=shifts, bias=bias) | {"antiquant_group_size": 4}
    for given in (weight.npu(), torch_npu.npu_convert_weight_to_int4pack(weight.int().npu())):
        assert_close(torch_npu.npu_weight_quant_batchmatmul(weight=given, **options).cpu(), expected)
    options |= on_npu(quant_scale=torch.tensor([2.0]), quant_offset=torch.tensor([5.0]))
    result = torch_npu.npu_weight_quant_batchmatmul(weight=given, **options)
    assert result.dtype is torch.int8
    assert_close(result.cpu().float(), (2 * expected + 5).clamp(-128, 127), rtol=0, atol=0.501)
    with pytest.raises(ValueError, match="do not divide the depth"):  # their length is 4, but nothing says so
        torch_npu.npu_grouped_matmul(**on_npu(x=[x], weight=[weight], antiquant_scale=[steps]), group_type=-1)


def test_products_of_floats():
    x, weight = torch.randn(3, 4, 5, device="npu"), torch.randn(4, 5, 2, device="npu")
    expected = torch.einsum("mbk,bkn->mbn", x, weight)
    assert_close(torch_npu.npu_transpose_batchmatmul(x, weight, perm_x1=(1, 0, 2)), expected)
    result = torch_npu.npu_transpose_batchmatmul(x.transpose(0, 1), weight, batch_split_factor=2)
    assert_close(result, torch.stack(expected.flatten(1).chunk(2, 1)))
    left, right, total = x[0].bfloat16(), x[1, :, :3].bfloat16(), torch.ones(5, 3, device="npu")
    torch_npu._npu_matmul_add_fp32(left, right, total)
    assert_close(total, 1 + left.float().T @ right.float())


def test_mistakes_are_named():
    x, one = codes(4, 4).npu(), torch.ones(1, device="npu")
    with pytest.raises(NotImplementedError, match="npu_quant_matmul: group_sizes"):
        torch_npu.npu_quant_matmul(x, x, one, group_sizes=[1, 1, 2])
    with pytest.raises(NotImplementedError, match="npu_quant_matmul: y_scale"):
        torch.ops.npu.npu_quant_matmul(x, x, one, y_scale=one)
    with pytest.raises(TypeError, match="scales"):
        torch_npu.npu_quant_matmul(x, x, one, scales=one)
    with pytest.raises(RuntimeError, match="cannot multiply"):
        torch_npu.npu_quant_matmul(x, x[:3], one)
    with pytest.raises(RuntimeError, match="rising ends up to 4"):
        torch_npu.npu_grouped_matmul([x.float()], [x.float()] * 2, group_list=[3, 5])


@pytest.mark.parametrize("seed", range(6))
def test_stacked_groups_of_any_sizes(seed):
    torch.manual_seed(seed)
    most, is_int8, by_columns = (2, 12, 150)[seed % 3], seed % 2 == 0, seed > 2
    counts = torch.randint(0, most, (5,)).index_fill(0, torch.tensor(seed % 5), 0)
    x, weight = torch.randint(-9, 9, (int(counts.sum()) + 1, 70)), torch.randint(-9, 9, (6, 70, 300))
    bias, scale, row_scale = torch.randint(-99, 99, (6, 300)), torch.rand(6, 300), torch.rand(len(x))
    groups = torch.repeat_interleave(counts)
    expected = (torch.einsum("rk,rkn->rn", x[:-1].float(), weight.float()[groups]) + bias[groups]).float()
    options = {"bias": [bias.float().npu()]}
    if is_int8:
        expected *= scale[groups] * row_scale[:-1, None]
        options = {"bias": [bias.int().npu()], "scale": [scale.npu()], "per_token_scale": [row_scale.npu()]}
    x, weight = (each.to(torch.int8 if is_int8 else torch.bfloat16).npu() for each in (x, weight))
    options |= {"group_list": (counts if by_columns else counts.cumsum(0)).npu(), "group_list_type": int(by_columns)}
    weight = weight.mT.contiguous().mT if by_columns else weight
    (found,) = torch_npu.npu_grouped_matmul(
        [x], [weight], group_type=0, split_item=2, output_dtype=torch.float32, **options
    )
    assert_close(found.cpu(), torch.cat((expected, torch.zeros(1, 300))))


def test_a_transposed_product_of_fp8():
    x1, x2 = (torch.randint(-4, 4, shape).float() for shape in ((3, 2, 4), (2, 4, 5)))
    rows, columns = torch.rand(3), torch.rand(5)
    codes = (each.to(torch.float8_e5m2).npu() for each in (x1, x2))
    found = torch_npu.npu_transpose_quant_batchmatmul(
        *codes, torch.float32, x1_scale=rows.npu(), x2_scale=columns.npu()
    )
    assert_close(found.cpu(), torch.einsum("mbk,bkn,m,n->mbn", x1, x2, rows, columns))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_few_rows_times_large_weights(dtype):
    torch.manual_seed(0)
    weight, bias = (torch.randint(-2, 3, shape).to(dtype) for shape in ((1003, 150), (1003,)))
    for rows, addend in [(1, None), (2, bias), (11, bias), (16, bias[:1]), (17, None)]:
        x = torch.randint(-2, 3, (rows, 150)).to(dtype)
        expected = torch.nn.functional.linear(x.float(), weight.float(), None if addend is None else addend.float())
        inputs = [each if each is None else each.npu() for each in (x, weight, addend)]
        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            replayed = torch.nn.functional.linear(*inputs)
        graph.replay()
        assert torch.nn.functional.linear(*inputs).cpu().equal(expected.to(dtype))
        assert replayed.cpu().equal(expected.to(dtype))
