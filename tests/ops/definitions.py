"""What each differentiable call of `samples` computes, in plain PyTorch, for autograd to follow in float64.

Each takes the call's arguments as attributes, and gives its float results and then what it writes, less the statistics.
"""

import torch
import torch.nn.functional as F

# Results that are saved for a backward pass, by their places. As in PyTorch, they have no gradient.
STATISTICS = {
    **dict.fromkeys(["npu_rms_norm", "npu_gemma_rms_norm", "npu_add_rms_norm", "npu_geglu"], [1]),
    **dict.fromkeys(["npu_add_layer_norm", "npu_group_norm_silu", "npu_group_norm_swish"], [1, 2]),
    "npu_cross_entropy_loss": [1],
    "npu_deep_norm": [0, 1],
    "npu_fusion_attention": [1, 2],
    "npu_mhc_pre": [3, 4, 5],
}
# Arguments that have no gradient on Ascend either.
CONSTANTS = {("npu_cross_entropy_loss", "weight")}


def rms_norm(x, gamma):
    return F.rms_norm(x, gamma.shape, gamma, 1e-6)


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


def by_position(a, angles):
    cos, sin = (each.repeat(1, 2)[:, None] for each in angles.chunk(2, -1))
    return [rotated(each.view(3, 2, 8), cos, sin).view(3, 16) for each in (a.query, a.key)]


def attention(query, key, value, hidden=None, pse=0, sink=None, scale=1, kept=1):
    """Of batch, heads, sequence, depth."""
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    scores = (query @ key.mT + pse) * scale
    scores = scores if hidden is None else scores.masked_fill(hidden, -torch.inf)
    # One more score takes the weight of a sink, or of a row that sees no key.
    extra = scores.new_tensor(-1e9) if sink is None else sink.view(-1, 1, 1)
    return (torch.cat((scores, extra.expand(*scores.shape[:3], 1)), -1).softmax(-1)[..., :-1] * kept) @ value


def attention_in_bsh(a):
    operands = [each.view(2, 3, 2, 4).transpose(1, 2) for each in (a.query, a.key, a.value)]
    return attention(*operands, a.atten_mask, getattr(a, "pse", 0), a.sink).transpose(1, 2).flatten(2)


def packed_attention(a):
    parts = zip(*[each.transpose(0, 1)[None].split([2, 3], 2) for each in (a.query, a.key, a.value)], strict=True)
    return torch.cat([attention(*each) for each in parts], 2)[0].transpose(0, 1)


def merged(a):
    logs = torch.stack(a.lse)
    return (logs.softmax(0)[..., None] * torch.stack(a.local_out)).sum(0), logs.logsumexp(0)


def clipped(a):
    gate, other = a.x[:, ::2].clamp(max=7), a.x[:, 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (other + 1) * (torch.arange(3) < 2)[:, None]


def finalized(a):
    index = a.expanded_src_to_dst_row.view(2, 2).T
    rows = a.expanded_permuted_rows[index] * (index >= 0)[..., None] + a.bias[a.export_for_source_row]
    return (rows * a.scales[..., None]).sum(1) + a.skip1 + a.skip2


def gated(a):
    scores = a.x.softmax(1)
    groups = (scores + a.bias).view(3, 2, 4)
    swayed = groups.masked_fill((groups.amax(2) < groups.amax((1, 2))[:, None])[..., None], -torch.inf)
    return scores.gather(1, swayed.flatten(1).topk(2).indices), scores


def in_experts_order(x, experts):
    return x[experts.flatten().argsort(stable=True) // experts.shape[1]]


def filtered(a):
    rising, order = a.logits.sort()
    rising = rising.masked_fill(torch.arange(8) < 8 - a.k[:, None], -torch.inf)
    rising = rising.masked_fill(rising.softmax(1).cumsum(1) <= 1 - a.p[:, None], -torch.inf)
    return rising.gather(1, order.argsort())


def swish_of_groups(a, groups, steepness):
    y = F.group_norm(a.input, groups, a.weight, a.bias)
    return y * torch.sigmoid(steepness * y)


def accumulated(a):
    return a.self + torch.stack([a.x[rows].T @ a.weight[rows] for rows in (slice(2), slice(2, 4))])


def mhc_pre(a):
    flat = a.x.flatten(1)
    mixed = rms_norm(flat, a.gamma.flatten()) @ a.phi.T * a.alpha.repeat_interleave(torch.tensor([2, 2, 4])) + a.bias
    shares = mixed[:, :2].sigmoid() + 1e-6
    return torch.einsum("tn,tnd->td", shares, a.x), 2 * mixed[:, 2:4].sigmoid(), mixed[:, 4:].view(3, 2, 2)


def sinkhorn(a):
    y = a.x.softmax(-1) + 1e-6
    for axis in (-2, -1, -2):
        y = y / (y.sum(axis, keepdim=True) + 1e-6)
    return y


def causal_convolution(a):
    y = F.conv1d(F.pad(a.input.permute(1, 2, 0), (2, 0)), a.weight.T[:, None], groups=3)
    return (y * a.mask[:, None]).permute(2, 0, 1)


def dropped(x, mask):
    return x * torch.tensor([mask[at // 8] >> at % 8 & 1 for at in range(15)]).view(3, 5) / 0.75


def updated(a):
    return a.self.index_put(tuple(a.indices.T), a.updates)


def cached(a):
    first, second = torch.cat((a.self[0, :, :3], a.updates[0]), 1), torch.cat((a.updates[1], a.self[1, :, 2:]), 1)
    return torch.stack((first, second))


DEFINITIONS = {
    "_npu_rotary_embedding": lambda a: by_position(a, a.cos_sin_cache[a.positions]),
    "npu_add_layer_norm": lambda a: (F.layer_norm(a.x1 + a.x2, [8], a.gamma, a.beta), a.x1 + a.x2),
    "npu_add_rms_norm": lambda a: (rms_norm(a.x1 + a.x2, a.gamma), a.x1 + a.x2),
    "npu_all_gather_base_mm": lambda a: (a.x1 @ a.x2 + a.bias, a.x1),
    "npu_apply_rotary_pos_emb": lambda a: [rotated(each, a.cos, a.sin) for each in (a.query, a.key)] * 2,
    "npu_attention_update": merged,
    "npu_bmmV2": lambda a: a.self @ a.mat2,
    "npu_clipped_swiglu": clipped,
    "npu_confusion_transpose": lambda a: a.self.permute(1, 2, 0).reshape(6, 4),
    "npu_convolution": lambda a: F.conv2d(a.input, a.weight, a.bias, a.stride, a.padding),
    "npu_convolution_transpose": lambda a: F.conv_transpose2d(a.input, a.weight, a.bias, a.stride, a.padding, (0, 1)),
    "npu_cross_entropy_loss": lambda a: F.cross_entropy(a.input, a.target.long(), a.weight, label_smoothing=0.2)[None],
    "npu_deep_norm": lambda a: F.layer_norm(0.3 * a.x + a.gx, [8], a.gamma, a.beta, 1e-6),
    "npu_dropout_do_mask": lambda a: dropped(a.self, a.mask),
    "npu_fast_gelu": lambda a: a.self * torch.sigmoid(1.702 * a.self),
    "npu_format_cast": lambda a: a.self,
    "npu_fusion_attention": attention_in_bsh,
    "npu_fusion_attention:kernel": attention_in_bsh,
    "npu_fusion_attention:packed": packed_attention,
    "npu_gather_sparse_index": lambda a: F.embedding(a.index, a.input),
    "npu_geglu": lambda a: a.self[:, :4] * F.gelu(a.self[:, 4:], approximate="tanh"),
    "npu_gelu": lambda a: F.gelu(a.self),
    "npu_gelu_backward": lambda a: torch.func.vjp(F.gelu, a.self)[1](a.grad_output),
    "npu_gemma_rms_norm": lambda a: rms_norm(a.self, 1 + a.gamma),
    "npu_group_norm_silu": lambda a: swish_of_groups(a, 2, 1),
    "npu_group_norm_swish": lambda a: swish_of_groups(a, 2, 1.5),
    "npu_grouped_matmul:floats": lambda a: (a.x[0][:, None] @ a.weight[0][[0, 1, 1]])[:, 0] + a.bias[0][[0, 1, 1]],
    "npu_grouped_matmul_add": accumulated,
    "npu_grouped_matmul_add_": lambda a: [accumulated(a)] * 2,
    "npu_interleave_rope": lambda a: rotated(torch.cat((a.x[..., ::2], a.x[..., 1::2]), -1), a.cos, a.sin),
    "npu_layer_norm_eval": lambda a: F.layer_norm(a.input, [8], a.weight, a.bias),
    "npu_linear": lambda a: F.linear(a.input, a.weight, a.bias),
    "npu_masked_causal_conv1d": causal_convolution,
    "npu_masked_softmax_with_rel_pos_bias": lambda a: (
        a.x + a.atten_mask.repeat(2, 1, 1)[:, None] + a.relative_pos_bias
    ).softmax(-1),
    "npu_max": lambda a: a.self.amax(1),
    "npu_mhc_post": lambda a: torch.einsum("tmn,tmd->tnd", a.h_res, a.x) + a.h_post[..., None] * a.h_out[:, None],
    "npu_mhc_pre": mhc_pre,
    "npu_mhc_sinkhorn": sinkhorn,
    "npu_min": lambda a: a.self.amin(1),
    "npu_mish": lambda a: a.self * a.self.exp().log1p().tanh(),
    "npu_mm_all_reduce_base": lambda a: a.x1 @ a.x2 + a.bias + a.x3,
    "npu_mm_reduce_scatter_base": lambda a: a.x1 @ a.x2 + a.bias,
    "npu_moe_finalize_routing": finalized,
    "npu_moe_gating_top_k": gated,
    "npu_moe_gating_top_k_softmax": lambda a: a.x.softmax(1).topk(2).values,
    "npu_moe_init_routing": lambda a: in_experts_order(a.x, a.expert_idx)[:4],
    "npu_moe_init_routing_v2:floats": lambda a: [in_experts_order(each, a.expert_idx) for each in (a.x, a.scale)],
    "npu_moe_token_permute": lambda a: in_experts_order(a.tokens, a.indices),
    "npu_moe_token_permute_with_routing_map": lambda a: (a.tokens[[0, 1, 0, 1]], a.probs.T[a.routing_map.T]),
    "npu_moe_token_unpermute": lambda a: (a.probs[:, None] @ a.permuted_tokens[a.sorted_indices.view(2, 2)])[:, 0],
    "npu_moe_token_unpermute_with_routing_map": lambda a: (
        a.probs[a.routing_map].view(2, 1, 2) @ a.permuted_tokens[a.sorted_indices.view(2, 2)]
    )[:, 0],
    "npu_mrope": lambda a: by_position(a, a.cos_sin_cache[a.positions[0]]),
    "npu_pad": lambda a: F.pad(a.input, (2, 1, 1, 0)),
    "npu_rms_norm": lambda a: rms_norm(a.self, a.gamma),
    "npu_rotary_mul": lambda a: rotated(a.self, a.r1, a.r2),
    "npu_rotary_mul:matrix": lambda a: a.self * a.r1 + a.self @ a.rotate * a.r2,
    "npu_scaled_masked_softmax": lambda a: (a.x * 0.7).masked_fill(a.mask, -1e4).softmax(-1),
    "npu_scatter_nd_update": updated,
    "npu_scatter_nd_update_": lambda a: [updated(a)] * 2,
    "npu_silu": lambda a: a.self * a.self.sigmoid(),
    "npu_silu_": lambda a: [a.self * a.self.sigmoid()] * 2,
    "npu_softmax_cross_entropy_with_logits": lambda a: F.cross_entropy(a.self, a.labels, reduction="none"),
    "npu_sort_v2": lambda a: a.self.topk(4, largest=False).values,
    "npu_swiglu": lambda a: F.silu(a.self[:, :4]) * a.self[:, 4:],
    "npu_top_k_top_p": filtered,
    "npu_transpose_batchmatmul": lambda a: a.input @ a.weight,
    "scatter_update": cached,
    "scatter_update_": lambda a: [cached(a)] * 2,
}
