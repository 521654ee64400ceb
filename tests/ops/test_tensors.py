import pytest
import torch
import torch_npu


def test_scatter_nd_update():
    x, at = torch.zeros(2, 3, 2, device="npu"), torch.tensor([[[1, 2]], [[0, 1]]], device="npu")
    updates = torch.tensor([[[1.0, 2]], [[3, 4]]], device="npu")
    expected = [[[0, 0], [3, 4], [0, 0]], [[0, 0], [0, 0], [1, 2]]]
    assert torch_npu.npu_scatter_nd_update(x, at, updates).tolist() == expected and not x.any()
    assert torch_npu.npu_scatter_nd_update_(x, at, updates) is x and x.tolist() == expected


def test_empty_with_format():
    x = torch_npu.empty_with_format(size=(2, 3), dtype=torch.int8, device="npu:1", acl_format=29)
    assert (x.shape, x.dtype, x.device.index, torch.ops.npu.get_npu_format(x)) == ((2, 3), torch.int8, 1, 29)


def test_storage_formats_are_tags():
    plain = torch.arange(6.0).view(2, 3).npu().requires_grad_()
    tiled = torch_npu.npu_format_cast(plain, torch_npu.Format.FRACTAL_NZ)
    assert [torch_npu.get_npu_format(each) for each in (plain, tiled, tiled[1], plain.view(1, 1, 2, 3))] == [
        2,
        29,
        29,
        0,
    ]
    assert tiled.equal(plain) and torch_npu.npu_format_cast(tiled, 29) is tiled
    assert torch_npu.get_npu_format(torch_npu.npu_format_cast(tiled, plain)) == 2
    tiled.sum().backward()
    assert plain.grad.sum().item() == 6
    with pytest.raises(RuntimeError, match="not a storage format"):
        torch_npu.npu_format_cast(plain, 999)
    with pytest.raises(RuntimeError, match="only npu tensors"):
        torch_npu.npu_format_cast(torch.ones(1), 2)
