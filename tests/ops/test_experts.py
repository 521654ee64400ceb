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
