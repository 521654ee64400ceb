"""A small valid call of every operator, with most of its tensors."""

import torch
import torch.distributed as dist
import torch_npu
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lowland.ops.declaration import DECLARED

from . import training_samples
from .training_samples import floats, indices, same


def codes(*shape):
    return torch.randint(-8, 8, shape, dtype=torch.int8, device="npu")


def attention(**more):
    return same("query key value", 2, 3, 8) | {"atten_mask": floats(3, 3) > 0.9, "input_layout": "BSH"} | more


def attention_gradient():
    saved = same("softmax_max softmax_sum", 2, 2, 3, 8) | same("dy attention_in", 2, 3, 8)
    return attention(head_num=2, sink=floats(2), pse=floats(2, 2, 3, 3)) | saved


def paged(**more):
    return same("key_cache value_cache", 4, 2, 2, 4) | more


def delta_rule(**more):
    return same("query key value", 3, 2, 4) | same("beta g", 3, 2) | {"actual_seq_lengths": indices(1, 2)} | more


def by_position():
    return same("query key", 3, 16) | {"head_size": 8, "cos_sin_cache": floats(5, 8)}


def added(**more):
    return same("x1 x2", 3, 8) | {"gamma": floats(8)} | more


def routed(**more):
    return {"x": floats(3, 8), "expert_idx": indices([0, 2], [1, 0], [2, 1])} | more


def update():
    return {"self": floats(3, 4, 2), "indices": indices([0, 1], [2, 3]), "updates": floats(2, 2)}


def sparse(**more):
    return {"block_table": indices([0, 3], [2, 1]), "actual_seq_lengths_query": indices(1, 2)} | more


def indexed(**more):
    return sparse(
        weights=floats(2, 2, 2), actual_seq_lengths_key=indices(3, 4), layout_key="PA_BSND", sparse_count=2, **more
    )


def picked(**more):
    chosen = indices(0, 2, 1, -1, 2, 0, 3, 1).view(2, 2, 1, 2)
    return sparse(
        sparse_indices=chosen, actual_seq_lengths_kv=indices(3, 4), layout_kv="PA_BSND", scale_value=0.5, **more
    )


def packed_keys():
    """Four codes, two rotated floats and one scale."""
    return torch.cat((codes(4, 2, 1, 4), floats(4, 2, 1, 3).view(torch.int8)), 3)


def gated(**more):
    return {"x": codes(3, 8), "x_scale": floats(3), "group_list": indices(1, 3)} | more


def latent_prolog():
    weights = {"weight_dq": (8, 6), "weight_uq_qr": (6, 14), "weight_uk": (2, 3, 5), "weight_dkv_kr": (8, 9)}
    shapes = {"token_x": (3, 8), **weights, "rmsnorm_gamma_cq": (6,), "rmsnorm_gamma_ckv": (5,)}
    shapes |= {"rope_sin": (3, 4), "rope_cos": (3, 4), "kv_cache": (4, 2, 1, 5), "kr_cache": (4, 2, 1, 4)}
    return {name: floats(*shape) for name, shape in shapes.items()} | {"cache_index": indices(5, -1, 2)}


SAMPLES = {
    **training_samples.SAMPLES,
    "_npu_flash_attention_qlens": lambda: (
        paged(block_table=indices([0, 3], [2, 1]), context_lens=indices(3, 4), **same("query out", 3, 2, 4))
        | {"mask": floats(4, 4), "seq_len": indices(1, 2), "num_kv_heads": 2, "num_heads": 2, "scale_value": 0.5}
    ),
    "_npu_flash_attention_unpad_v2": lambda: SAMPLES["_npu_flash_attention_unpad"](),
    "_npu_group_topk": lambda: {"self": floats(3, 8), "k": 2, "group_num": 4, "n": 2},
    "npu_dynamic_block_quant": lambda: {"x": floats(3, 7), "row_block_size": 2, "col_block_size": 4},
    "npu_grouped_matmul_swiglu_quant": lambda: gated(weight=codes(2, 8, 4), weight_scale=floats(2, 4)),
    "npu_grouped_matmul_swiglu_quant_v2": lambda: gated(weight=[codes(2, 8, 4)], weight_scale=[floats(2, 4)]),
    "npu_kronecker_quant": lambda: {"x": floats(3, 2, 8), "kronecker_p1": floats(2, 2), "kronecker_p2": floats(8, 8)},
    "npu_kv_quant_sparse_flash_attention": lambda: (
        picked(query=floats(2, 2, 2, 6), key=packed_keys(), value=codes(4, 2, 1, 4))
        | {"key_quant_mode": 2, "value_quant_mode": 2, "tile_size": 4, "rope_head_dim": 2}
    ),
    "npu_lightning_indexer": lambda: indexed(query=floats(2, 2, 2, 4), key=floats(4, 2, 1, 4), return_value=True),
    "npu_mla_prolog_v3": latent_prolog,
    "npu_quant_lightning_indexer": lambda: (
        indexed(query=codes(2, 2, 2, 4), key=codes(4, 2, 1, 4), query_quant_mode=0, key_quant_mode=0)
        | {"query_dequant_scale": floats(2, 2, 2), "key_dequant_scale": floats(4, 2, 1)}
    ),
    "npu_scatter_pa_cache": lambda: {
        "key": floats(3, 2, 4),
        "slot_mapping": indices(5, -1, 2),
        "key_cache": floats(4, 2, 2, 4),
    },
    "npu_sparse_flash_attention": lambda: picked(
        **same("query query_rope", 2, 2, 2, 4), **same("key value key_rope", 4, 2, 1, 4), return_softmax_lse=True
    ),
    "npu_swiglu_mx_quant": lambda: {"x": floats(3, 8)},
    "npu_transpose_quant_batchmatmul": lambda: (
        {"x1": codes(3, 2, 4).abs().byte(), "x2": codes(2, 4, 5).abs().byte()}
        | dict.fromkeys(("x1_dtype", "x2_dtype"), torch_npu.hifloat8)
        | {"dtype": torch.float32, "x1_scale": floats(3), "x2_scale": floats(5)}
    ),
    "_npu_dropout_gen_mask": lambda: {"self": floats(2, 2), "size": [9], "p": 0.5, "seed": 1, "offset": 0},
    "_npu_flash_attention_unpad": lambda: (
        same("query key value out", 3, 2, 4)
        | {"seq_len": indices(1, 2), "scale_value": 0.5, "num_heads": 2, "num_kv_heads": 2}
    ),
    "_npu_matmul_add_fp32": lambda: {"x": floats(3, 4), "weight": floats(3, 5), "C": floats(4, 5)},
    "_npu_paged_attention": lambda: (
        paged(block_table=indices([0, 3], [2, 1]), context_lens=indices(3, 4), **same("query out", 2, 2, 4))
        | {"num_kv_heads": 2, "num_heads": 2, "scale_value": 0.5}
    ),
    "_npu_reshape_and_cache": lambda: paged(slot_indices=indices(5, -1, 2), **same("key value", 3, 2, 4)),
    "_npu_rotary_embedding": lambda: by_position() | {"positions": indices(4, 0, 2), "is_neox_style": True},
    "npu_add_rms_norm": added,
    "npu_add_rms_norm_dynamic_quant": lambda: added(**same("smooth_scale1 smooth_scale2 beta", 8)),
    "npu_add_rms_norm_quant": lambda: added(**same("scales1 zero_points1 scales2 zero_points2 beta", 8)),
    "npu_apply_rotary_pos_emb": lambda: same("query key", 3, 2, 8) | same("cos sin", 3, 1, 8),
    "npu_attention_update": lambda: {"lse": [floats(3)] * 2, "local_out": [floats(3, 8)] * 2, "update_type": 1},
    "npu_chunk_gated_delta_rule": lambda: delta_rule(initial_state=floats(2, 2, 4, 4), scale=0.5),
    "npu_clipped_swiglu": lambda: {"x": floats(3, 8), "group_index": indices(1, 1)},
    "npu_convert_weight_to_int4pack": lambda: {"weight": codes(3, 16).int()},
    "npu_dequant_swiglu_quant": lambda: (
        {"x": codes(3, 16).int(), "weight_scale": floats(2, 16), "activation_scale": floats(3, 1), "quant_mode": 1}
        | {"bias": codes(2, 16).int(), "quant_scale": floats(2, 8), "group_index": indices(1, 1)}
    ),
    "npu_dynamic_mx_quant": lambda: {"input": floats(3, 70)},
    "npu_dynamic_quant": lambda: {"input": floats(3, 8), "smooth_scales": floats(2, 8), "group_index": indices(1, 3)},
    "npu_fast_gelu": lambda: {"self": floats(3, 8)},
    "npu_format_cast": lambda: {"self": floats(3, 8), "acl_format": 29},
    "npu_fused_infer_attention_score": lambda: attention(
        num_heads=2, pse_shift=floats(1, 2, 3, 3), softmax_lse_flag=True, **same("query_rope key_rope", 2, 3, 8)
    ),
    "npu_fused_infer_attention_score_v2": lambda: attention(num_query_heads=2, learnable_sink=floats(2)),
    "npu_fusion_attention": lambda: attention(head_num=2, sink=floats(2), pse=floats(2, 2, 3, 3)),
    "npu_fusion_attention_grad": attention_gradient,
    "npu_gather_pa_kv_cache": lambda: (
        paged(block_tables=indices([0, 3], [2, 1]), seq_lens=indices(1, 2), seq_offset=indices(2, 0))
        | same("key value", 3, 2, 4)
    ),
    "npu_gelu": lambda: {"self": floats(3, 8)},
    "npu_gelu_backward": lambda: same("grad_output self", 3, 8),
    "npu_gemma_rms_norm": lambda: {"self": floats(3, 8), "gamma": floats(8)},
    "npu_grouped_matmul": lambda: (
        {"x": [codes(3, 8)], "weight": [codes(2, 8, 4)], "bias": [floats(2, 4)], "scale": [floats(2, 4)]}
        | {"per_token_scale": [floats(3)], "group_list": indices(1, 3), "group_type": 0, "split_item": 2}
    ),
    "npu_incre_flash_attention": lambda: (
        {"query": floats(2, 1, 8), "block_table": indices([0, 3], [2, 1]), "actual_seq_lengths": [3, 4], "num_heads": 2}
        | same("key value", 4, 2, 8)
    ),
    "npu_interleave_rope": lambda: same("x cos sin", 3, 2, 8),
    "npu_kv_rmsnorm_rope_cache": lambda: (
        {"kv": floats(2, 1, 2, 16), "gamma": floats(8), "index": indices([0, 2], [1, -1])}
        | same("cos sin", 2, 1, 2, 8)
        | same("k_cache ckv_cache", 2, 1, 3, 8)
    ),
    "npu_moe_compute_expert_tokens": lambda: {"sorted_expert_for_source_row": indices(0, 0, 2), "num_expert": 4},
    "npu_moe_finalize_routing": lambda: (
        {"expanded_permuted_rows": floats(4, 8), "bias": floats(3, 8), "scales": floats(2, 2)}
        | {"expanded_src_to_dst_row": indices(3, 0, -1, 2), "export_for_source_row": indices([0, 2], [1, 0])}
        | same("skip1 skip2", 2, 8)
    ),
    "npu_moe_gating_top_k": lambda: {"x": floats(3, 8), "k": 2, "bias": floats(8), "group_count": 2},
    "npu_moe_gating_top_k_softmax": lambda: {"x": floats(3, 8), "finished": floats(3) > 0.6, "k": 2},
    "npu_moe_init_routing": lambda: routed(row_idx=indices([0, 3], [1, 4], [2, 5]), active_num=2),
    "npu_moe_init_routing_v2": lambda: routed(expert_num=3, quant_mode=1, scale=floats(3, 8)),
    "npu_moe_token_permute": lambda: {"tokens": floats(2, 8), "indices": indices([0, 2], [1, 0])},
    "npu_moe_token_unpermute": lambda: {
        "permuted_tokens": floats(4, 8),
        "sorted_indices": indices(3, 0, 1, 2),
        "probs": floats(2, 2),
    },
    "npu_mrope": lambda: by_position() | {"positions": indices(*[[4, 0, 2]] * 3), "mrope_section": [2, 1, 1]},
    "npu_prompt_flash_attention": lambda: attention(num_heads=2),
    "npu_quant_matmul": lambda: (
        {"x1": codes(3, 8), "x2": codes(8, 4), "pertoken_scale": floats(3), "output_dtype": torch.float32}
        | same("scale offset bias", 4)
    ),
    "npu_quantize": lambda: {"self": floats(3, 8), "dtype": torch_npu.int4} | same("scales zero_points", 8),
    "npu_recurrent_gated_delta_rule": lambda: (
        delta_rule(state=floats(4, 2, 4, 4), scale=0.5, gk=floats(3, 2, 4))
        | {"ssm_state_indices": indices(3, 0, 1), "num_accepted_tokens": indices(1, 2)}
    ),
    "npu_rms_norm": lambda: {"self": floats(3, 8), "gamma": floats(8)},
    "npu_rotary_mul": lambda: same("self r1 r2", 3, 2, 8),
    "npu_scatter_nd_update": update,
    "npu_scatter_nd_update_": update,
    "npu_scatter_pa_kv_cache": lambda: paged(slot_mapping=indices(5, -1, 2), **same("key value", 3, 2, 4)),
    "npu_silu": lambda: {"self": floats(3, 8)},
    "npu_swiglu": lambda: {"self": floats(3, 8)},
    "npu_top_k_top_p": lambda: {"logits": floats(2, 8), "p": floats(2) / 2, "k": indices(3, 8)},
    "npu_trans_quant_param": lambda: same("scale offset", 4),
    "npu_transpose_batchmatmul": lambda: {"input": floats(2, 3, 4), "weight": floats(2, 4, 5), "batch_split_factor": 2},
    "npu_weight_quant_batchmatmul": lambda: (
        {"x": floats(3, 8), "weight": codes(8, 4), "antiquant_group_size": 4}
        | same("antiquant_scale antiquant_offset", 2, 4)
        | same("quant_scale quant_offset bias", 4)
    ),
}

# Calls that take another way through an operator.
VARIANTS = {
    "npu_add_rms_norm_quant:fp8": lambda: added(scales1=floats(8), zero_points1=None, dst_type=torch.float8_e4m3fn),
    "npu_dynamic_mx_quant:fp8": lambda: {"input": floats(3, 70), "dst_type": torch.float8_e4m3fn},
    "npu_fusion_attention:kernel": lambda: attention(head_num=2, sink=floats(2)),
    "npu_fusion_attention_grad:kernel": lambda: attention_gradient() | {"pse": None},
    "npu_fusion_attention:packed": lambda: (
        same("query key value", 5, 2, 4)
        | {"head_num": 2, "input_layout": "TND", "actual_seq_qlen": [2, 5], "actual_seq_kvlen": [2, 5]}
    ),
    "npu_grouped_matmul:floats": lambda: (
        {"x": [floats(3, 8)], "weight": [floats(2, 8, 4)], "bias": [floats(2, 4)]}
        | {"group_list": indices(1, 3), "group_type": 0, "split_item": 2}
    ),
    "npu_moe_init_routing_v2:floats": lambda: routed(expert_num=3, scale=floats(3)),
    "npu_rotary_mul:matrix": lambda: same("self r1 r2", 3, 2, 8) | {"rotate": floats(8, 8)},
    "npu_weight_quant_batchmatmul:floats": lambda: (
        {"x": floats(3, 8), "weight": codes(8, 4)} | same("antiquant_scale antiquant_offset bias", 4)
    ),
}


def spanning(**more):
    return {"hcom": dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)} | more


def product(**more):
    return spanning(x1=floats(4, 8), x2=floats(8, 4), bias=floats(4), **more)


def quantised_sum():
    return spanning(x=codes(2, 128), scales=floats(2, 1), world_size=1, output_dtype=torch.float32)


# These need the fixture `lone_rank`.
def parallel_experts(**more):
    group = {"group_ep": spanning()["hcom"], "ep_world_size": 1, "ep_rank_id": 0, "moe_expert_num": 3}
    return {"expert_ids": indices([2, 0], [1, 2]), "expert_scales": floats(2, 2)} | group | more


def combination(name):
    return parallel_experts(expand_x=floats(4, 8), ep_send_counts=indices(1, 2, 4), **{name: indices(0, 0, 0, 1)})


SPANNING = {
    "npu_moe_distribute_dispatch": lambda: parallel_experts(x=floats(2, 8)),
    "npu_moe_distribute_dispatch_v2": lambda: parallel_experts(x=floats(2, 8), quant_mode=2, scales=floats(3, 8)),
    "npu_moe_distribute_combine": lambda: combination("expand_idx"),
    "npu_moe_distribute_combine_v2": lambda: combination("assist_info_for_combine"),
    "npu_all_gather_base_mm": lambda: product(world_size=1),
    "npu_mm_all_reduce_base": lambda: product(x3=floats(4, 4)),
    "npu_mm_reduce_scatter_base": lambda: product(world_size=1),
    "npu_quant_all_reduce": quantised_sum,
    "npu_quant_mm_reduce_scatter": lambda: product(world_size=1),
    "npu_quant_reduce_scatter": quantised_sum,
}
CALLS = SAMPLES | VARIANTS | SPANNING


def sample(call):
    torch.manual_seed(0)
    return CALLS[call]()


class Flat:
    """A call as a function of its tensors alone. That gives the tensors among its results, then those it writes."""

    def __init__(self, call, spelling=torch_npu):
        self.name = call.partition(":")[0]
        self._operator = getattr(spelling, self.name)
        arguments = sample(call)
        self._leaves, self._structure = tree_flatten(arguments)
        self.tensors = [each.clone() for each in self._leaves if torch.is_tensor(each)]
        self.names = [name for name, value in arguments.items() for each in tree_leaves(value) if torch.is_tensor(each)]

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(each) else each for each in self._leaves]
        arguments = tree_unflatten(leaves, self._structure)
        first = [arguments.pop("x1")] if self.name in SPANNING and "x1" in arguments else []  # two schemas say `self`
        results = tree_leaves(self._operator(*first, **arguments))
        return [*filter(torch.is_tensor, results), *(arguments[each] for each in DECLARED[self.name].written)]
