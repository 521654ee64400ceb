import random

import pytest
import torch
import torch_npu
from torch.testing import assert_close


@pytest.mark.parametrize("seed", range(12))
def test_a_layer_of_experts(seed):
    """Route, multiply and sum back, against each token's own experts."""
    choose = random.Random(seed)
    torch.manual_seed(seed)
    tokens, top, first, stop, kind = choose.randint(1, 20), choose.randint(1, 3), seed % 2, 6 - seed % 4, seed % 3
    x, weights, shares = torch.randn(tokens, 16), torch.randn(6, 16, 5), torch.rand(tokens, top)
    chosen = torch.rand(tokens, 6).topk(top).indices.int()
    options = {"expert_tokens_num_type": kind, "expert_tokens_num_flag": True, "active_expert_range": [first, stop]}
    rows, row_map, counts, _ = torch.ops.npu.npu_moe_init_routing_v2(x.npu(), chosen.npu(), expert_num=6, **options)
    own = (weights if kind == 2 else weights[first:stop]).npu()
    (results,) = torch_npu.npu_grouped_matmul(
        [rows], [own], group_list=counts, group_list_type=kind, group_type=0, split_item=2
    )
    expected = torch.einsum("th,tkhn,tk->tn", x, weights[chosen], shares * ((chosen >= first) & (chosen < stop)))
    assert_close(torch_npu.npu_moe_token_unpermute(results, row_map, shares.npu()).cpu(), expected)


def test_capacity_drops_and_pads():
    x, chosen = torch.tensor([[1.0, -2], [3, 4], [5, 6]], device="npu"), torch.tensor([[2], [2], [2]], device="npu")
    options = {"expert_num": 3, "drop_pad_mode": 1, "expert_capacity": 2, "quant_mode": 1}
    rows, row_map, counts, scales = torch_npu.npu_moe_init_routing_v2(x, chosen, **options)
    assert rows.tolist() == [[[0, 0], [0, 0]], [[0, 0], [0, 0]], [[64, -127], [95, 127]]]
    assert (row_map.tolist(), counts.tolist()) == ([4, 5, -1], [0, 0, 3])
    assert_close(scales.cpu() * 127, torch.tensor([0.0, 0, 0, 0, 2, 4]))
    with pytest.raises(NotImplementedError, match="quant_mode 9"):
        torch_npu.npu_moe_init_routing_v2(x, chosen, expert_num=3, quant_mode=9)


def test_permuting_has_gradients():
    x, shares = (torch.randn(5, width, device="npu", requires_grad=True) for width in (4, 2))
    chosen = torch.randint(0, 3, (5, 2), device="npu")
    rows, row_map = torch_npu.npu_moe_token_permute(x, chosen)
    assert torch.equal(rows, x[chosen.flatten().argsort(stable=True) // 2])
    torch_npu.npu_moe_token_unpermute(rows, row_map, shares).sum().backward()
    assert_close(x.grad, shares.sum(1, keepdim=True).expand(5, 4))
    assert_close(shares.grad, x.sum(1, keepdim=True).expand(5, 2))


@pytest.mark.parametrize("by_rows", [False, True])
def test_a_layer_of_experts_with_the_older_operators(by_rows):
    x, logits, weights, bias, skip = (
        torch.randn(shape, device="npu") for shape in ((5, 8), (5, 4), (4, 8, 3), (4, 3), (5, 3))
    )
    shares, chosen, row_idx = torch_npu.npu_moe_gating_top_k_softmax(logits, k=2)
    assert_close((shares, chosen.long()), tuple(logits.softmax(1).topk(2)))
    rows, row_map, experts = torch_npu.npu_moe_init_routing(x, row_idx, chosen, 5)
    ends = torch_npu.npu_moe_compute_expert_tokens(experts, 4)
    (results,) = torch_npu.npu_grouped_matmul([rows], [weights], group_list=ends, group_type=0, split_item=2)
    row_map = row_map.view(2, 5).T.flatten() if by_rows else row_map
    found = torch_npu.npu_moe_finalize_routing(results, skip, skip, bias, shares, row_map, chosen, 2 * by_rows)
    each = torch.einsum("th,tkhn->tkn", x, weights[chosen]) + bias[chosen]
    assert_close(found, 2 * skip + (each * shares[..., None]).sum(1))


def test_finished_tokens_get_no_expert():
    logits, finished = torch.eye(3, device="npu"), torch.tensor([False, True, False], device="npu")
    assert torch_npu.npu_moe_gating_top_k_softmax(logits, finished)[1].tolist() == [[0], [3], [2]]


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, [0, 3]),
        ({"group_count": 2}, [0, 1]),
        ({"group_count": 2, "group_select_mode": 1}, [3, 4]),
        ({"bias": torch.tensor([0.0, 0, 1, 0, 0, 0])}, [2, 0]),
    ],
)
def test_gating_by_groups(options, expected):
    scores = torch.tensor([[0.9, 0.2, 0.1, 0.7, 0.7, 0.1]])
    shares, chosen, _ = torch_npu.npu_moe_gating_top_k(
        scores.logit(), 2, norm_type=1, routed_scaling_factor=3, **options
    )
    assert chosen.tolist() == [expected]
    assert_close(shares, 3 * scores[:, expected] / scores[:, expected].sum())


def test_a_softmax_can_be_renormalised():
    x = torch.randn(5, 8)
    shares, experts, _ = torch_npu.npu_moe_gating_top_k(x.npu(), 3, renorm=1)
    best = x.topk(3)
    assert_close((shares.cpu(), experts.cpu().long()), (best.values.softmax(1), best.indices))


def test_only_the_best_groups_keep_their_scores():
    scores = torch.tensor([[9.0, 0, 1, 5, 6, 1, 2, 2, 2]], device="npu")
    torch_npu._npu_group_topk(scores, k=1, group_num=3, n=2)
    assert scores.tolist() == [[0, 0, 0, 5, 6, 1, 0, 0, 0]]
