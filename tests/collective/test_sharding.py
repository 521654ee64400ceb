"""Training's operators across ranks: on DTensors, in SyncBatchNorm, and in products that communicate."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def attention(query, key, value):
    hidden = torch.ones(4, 4, dtype=torch.bool, device="npu").triu(1)
    return torch_npu.npu_fusion_attention(query, key, value, 4, "BNSD", atten_mask=hidden)[:3]


def losses(reduction):
    target = torch.tensor([1, 5, -100, 0])
    return lambda x: torch_npu.npu_cross_entropy_loss(x, target.npu(), reduction=reduction)[:2]


def experts(weight, x):
    options = {"group_list": torch.tensor([1, 4], device="npu"), "split_item": 2, "group_type": 0}
    return torch_npu.npu_grouped_matmul([x], [weight], **options)


def separate_experts(weight, *x):
    return torch_npu.npu_grouped_matmul(list(x), [weight], group_type=-1)


def rotated_in_place(x, cos):
    return torch_npu.npu_apply_rotary_pos_emb(x * 1, x * 2, cos, cos)


QKV = [(2, 4, 4, 8), (2, 2, 4, 8), (2, 2, 4, 8)]
# The function, its arguments' shapes, and the first one's axes that stay sharded in the first result.
CASES = [
    (torch_npu.npu_rms_norm, [(4, 3, 8), (8,)], {0}),
    (torch_npu.npu_swiglu, [(4, 8)], {0}),
    (torch_npu.npu_rotary_mul, [(2, 4, 8), (1, 4, 8), (1, 4, 8)], {0, 1}),
    (torch_npu.npu_rotary_mul_backward, [(2, 4, 8), (2, 4, 8), (1, 4, 8), (1, 4, 8)], {0, 1}),
    (torch_npu.npu_linear, [(4, 8), (6, 8)], set()),
    (rotated_in_place, [(2, 4, 8), (1, 4, 8)], None),
    (attention, QKV, {0, 1}),
    (lambda *each: F.scaled_dot_product_attention(*each, is_causal=True), [QKV[0]] * 3, None),
    (losses("none"), [(4, 6)], {0}),
    (losses("sum"), [(4, 6)], set()),
    (losses("mean"), [(4, 6)], set()),
    (experts, [(2, 8, 6), (4, 8)], None),
    (separate_experts, [(2, 8, 6), (4, 8), (2, 8)], None),
]


def results_and_gradients(function, tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    results = tree_leaves(function(*leaves))
    whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in results]
    gradients = torch.autograd.grad(sum(each.square().sum() for each in whole if each.requires_grad), leaves)
    return results[0], whole + [each.full_tensor() if hasattr(each, "full_tensor") else each for each in gradients]


def sharded(rank, size):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("npu", (size,))
    torch.manual_seed(0)
    for function, shapes, kept in CASES:
        tensors = [torch.randn(shape).npu() for shape in shapes]
        _, expected = results_and_gradients(function, tensors)
        for axis, others in itertools.product(range(len(shapes[0])), (False, True)):
            places = [Shard(min(axis, len(shape) - 1)) if others else Replicate() for shape in shapes]
            parts = [distribute_tensor(x, mesh, [p]) for x, p in zip(tensors, [Shard(axis), *places[1:]], strict=True)]
            first, found = results_and_gradients(function, parts)
            assert_close(found, expected, rtol=1e-4, atol=1e-4)
            assert kept is None or (first.placements[0] == Shard(axis)) == (axis in kept), (function, axis)

    weight = torch.randn(6, 3).npu()
    ours, theirs = (each.requires_grad_() for each in (distribute_tensor(weight, mesh, [Shard(0)]), weight.clone()))
    for tensor, kind in ((ours, torch_npu.optim.NpuFusedAdamW), (theirs, torch.optim.AdamW)):
        tensor.square().sum().backward()
        kind([tensor], 0.1).step()
    assert_close(ours.full_tensor(), theirs)

    halves = distribute_tensor(torch.zeros(2, 100).npu(), mesh, [Shard(0)]).normal_().full_tensor()
    copies = distribute_tensor(torch.zeros(100).npu(), mesh, [Replicate()]).normal_().to_local()
    with pytest.raises(NotImplementedError, match="^_npu_dropout: drawing a mask"):
        torch_npu._npu_dropout(ours, 0.5)
    assert not torch.isin(halves[0], halves[1]).any()
    return copies.tolist()


def test_operators_on_dtensors_agree_with_whole_tensors(ranks):
    first, second = ranks(sharded, 2)
    assert first == second


def normalise(rank, size):
    torch.manual_seed(0)
    whole = (3 * torch.randn(5, 3, 4, 2) + 100).requires_grad_()
    plain = torch.nn.BatchNorm2d(3)
    torch.nn.init.normal_(plain.weight)
    synchronised = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).npu()
    rows, slope = [slice(0, 2), slice(2, 2), slice(2, 5)][rank], torch.randn(whole.shape)
    part = whole[rows].detach().npu().requires_grad_()
    found, expected = synchronised(part), plain(whole)
    found.backward(slope[rows].npu())
    expected.backward(slope)
    for parameter in synchronised.parameters():
        parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        dist.all_reduce(parameter.grad)
    ours = found, synchronised.weight.grad, synchronised.bias.grad, synchronised.running_mean, synchronised.running_var
    theirs = expected[rows], plain.weight.grad, plain.bias.grad, plain.running_mean, plain.running_var
    assert_close(ours, theirs, check_device=False, rtol=1e-4, atol=1e-4)
    assert rank == 1 or torch.allclose(part.grad.cpu(), whole.grad[rows], atol=1e-4)


def test_sync_batch_norm_agrees_with_one_batch(ranks):
    ranks(normalise, 3)


def parallel_layers(rank, size):
    torch.manual_seed(0)
    name = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank)
    x, up, down = whole = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 3), (3, 6), (6, 3))
    ]
    expected = torch.autograd.grad((x @ up @ down).square().sum(), whole)
    own = [
        each.detach().chunk(size, axis)[rank].float().npu().requires_grad_()
        for each, axis in zip(whole, (0, 1, 0), strict=True)
    ]
    expected = [each.chunk(size, axis)[rank].float().npu() for each, axis in zip(expected, (0, 1, 0), strict=True)]
    hidden, gathered = torch_npu.npu_all_gather_base_mm(own[0], own[1], name, size)
    for rows, result in [
        (hidden, lambda rows: torch_npu.npu_mm_reduce_scatter_base(rows, own[2], name, size)),
        (gathered @ own[1], lambda rows: torch_npu.npu_mm_all_reduce_base(rows, own[2], name)),
    ]:
        found = torch.autograd.grad(result(rows).square().sum(), own, retain_graph=True)
        assert_close(list(found), expected, rtol=1e-4, atol=1e-4)


def test_gradients_of_sequence_and_row_parallel_layers(ranks):
    ranks(parallel_layers, 2)
