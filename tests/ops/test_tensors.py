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
