"""Small tensors, and a valid call of each operator that only training uses."""

import torch


def floats(*shape):
    return torch.rand(shape, device="npu") + 0.1


def same(names, *shape):
    return {name: floats(*shape) for name in names.split()}


def indices(*values):
    return torch.tensor(values, dtype=torch.int32, device="npu")


def bits():
    return torch.randint(256, (16,), dtype=torch.uint8, device="npu")


def classes(**more):
    return {"target": indices(4, -100, 0), "weight": floats(5), "label_smoothing": 0.2} | more


def convolution(**more):
    geometry = {"stride": [1, 2], "padding": [1, 0], "dilation": [1, 1], "groups": 1}
    return {"input": floats(2, 2, 4, 4), "weight": floats(2, 2, 2, 2), "bias": floats(2)} | geometry | more


def accumulation():
    return {"self": floats(2, 4, 3), "x": floats(5, 4), "weight": floats(5, 3), "group_list": indices(2, 4)}


def channels(**more):
    return {"input": floats(2, 4, 3)} | same("weight bias", 4) | more


def streams():
    return {"x": floats(3, 2, 4), "h_res": floats(3, 2, 2), "h_out": floats(3, 4), "h_post": floats(3, 2)}


def taps():
    return {"input": floats(4, 2, 3), "weight": floats(3, 3), "mask": floats(2, 4) > 0.4}


def mapped(**more):
    return {"routing_map": indices([1, 0, 1], [0, 1, 1]).bool(), "probs": floats(2, 3)} | more


def scores(names):
    return same(names, 2, 2, 3, 5) | {"mask": floats(2, 1, 3, 5) > 0.8, "scale": 0.7, "fixed_triu_mask": False}


def reshaping(name, shape, first):
    return {name: floats(2, 3, 4), "perm": [1, 2, 0], "shape": shape, "transpose_first": first}


def cache():
    return {"self": floats(2, 3, 5), "indices": indices(3, 0), "updates": floats(2, 3, 2), "axis": -1}


SAMPLES = {
    "npu_add_layer_norm": lambda: same("x1 x2", 3, 8) | same("gamma beta", 8),
    "npu_add_layer_norm_backward": lambda: (
        same("dy_opt x1 x2 dsum_opt", 3, 8) | same("rstd mean", 3, 1) | same("gamma", 8)
    ),
    "npu_bmmV2": lambda: {"self": floats(2, 3, 4), "mat2": floats(4, 5), "output_sizes": []},
    "npu_confusion_transpose": lambda: reshaping("self", [6, 4], True),
    "npu_confusion_transpose_backward": lambda: reshaping("grad", [4, 2, 3], False),
    "npu_convolution": convolution,
    "npu_convolution_transpose": lambda: convolution(output_padding=[0, 1]),
    "npu_cross_entropy_loss": lambda: classes(input=floats(3, 5)),
    "npu_cross_entropy_loss_backward": lambda: classes(grad_loss=floats(1), log_prob=-floats(3, 5)),
    "npu_deep_norm": lambda: same("x gx", 3, 8) | same("beta gamma", 8),
    "npu_deep_norm_backward": lambda: same("dy x gx", 3, 8) | same("rstd mean", 3, 1) | same("gamma", 8),
    "npu_dropout_backward": lambda: {"grad_output": floats(3, 5), "mask": bits(), "p": 0.25},
    "npu_dropout_do_mask": lambda: {"self": floats(3, 5), "mask": bits(), "p": 0.25},
    "npu_dropout_with_add_softmax_backward": lambda: (
        same("grad softmax_out", 3, 5) | {"mask": bits(), "alpha": 0.5, "prob": 0.25, "dim": -1}
    ),
    "npu_fast_gelu_backward": lambda: same("grad self", 3, 8),
    "npu_gather_sparse_index": lambda: {"input": floats(4, 3), "index": indices([0, 3], [3, 1])},
    "npu_geglu": lambda: same("self", 3, 8),
    "npu_geglu_grad": lambda: same("grad_output gelu", 3, 4) | same("self", 3, 8),
    "npu_group_norm_silu": lambda: channels(group=2),
    "npu_group_norm_swish": lambda: channels(num_groups=2, swish_scale=1.5),
    "npu_group_norm_swish_grad": lambda: channels(
        grad=floats(2, 4, 3), num_groups=2, grad_input_mask=[True] * 3, **same("mean rstd", 2, 2)
    ),
    "npu_grouped_matmul_add": accumulation,
    "npu_grouped_matmul_add_": accumulation,
    "npu_layer_norm_eval": lambda: {"input": floats(3, 8), "normalized_shape": [8]} | same("weight bias", 8),
    "npu_linear": lambda: {"input": floats(3, 4), "weight": floats(5, 4), "bias": floats(5)},
    "npu_linear_backward": lambda: {"grad": floats(3, 5), "input": floats(3, 4), "weight": floats(5, 4)},
    "npu_masked_causal_conv1d": taps,
    "npu_masked_causal_conv1d_backward": lambda: taps() | same("grad_output", 4, 2, 3),
    "npu_masked_softmax_with_rel_pos_bias": lambda: (
        {"x": floats(4, 2, 3, 3), "atten_mask": floats(2, 3, 3), "relative_pos_bias": floats(2, 3, 3)}
    ),
    "npu_max": lambda: {"self": floats(3, 4), "dim": 1},
    "npu_mhc_post": streams,
    "npu_mhc_post_backward": lambda: streams() | same("grad_y", 3, 2, 4),
    "npu_mhc_pre": lambda: (
        {"x": floats(3, 2, 4), "phi": floats(8, 8) / 4, "alpha": floats(3), "bias": floats(8), "gamma": floats(2, 4)}
    ),
    "npu_mhc_sinkhorn": lambda: {"x": floats(2, 3, 3), "num_iters": 2},
    "npu_min": lambda: {"self": floats(3, 4), "dim": 1},
    "npu_mish": lambda: same("self", 3, 8),
    "npu_mish_backward": lambda: same("grad input", 3, 8),
    "npu_moe_gating_top_k_backward": lambda: (
        {"x_norm": floats(2, 4), "grad_y": floats(2, 2), "expertIdx": indices([0, 2], [3, 1]), "norm_type": 1}
    ),
    "npu_moe_token_permute_grad": lambda: (
        {"tokens": floats(2, 8), "grad_permuted_tokens": floats(4, 8), "indices": indices([0, 2], [1, 0])}
        | {"sorted_indices": indices(0, 3, 2, 1)}
    ),
    "npu_moe_token_permute_with_routing_map": lambda: mapped(tokens=floats(2, 8), num_out_tokens=4),
    "npu_moe_token_unpermute_grad": lambda: (
        {"permuted_tokens": floats(4, 8), "grad_unpermuted_tokens": floats(2, 8), "probs": floats(2, 2)}
        | {"sorted_indices": indices(3, 0, 1, 2)}
    ),
    "npu_moe_token_unpermute_with_routing_map": lambda: mapped(
        permuted_tokens=floats(4, 8), sorted_indices=indices(0, 2, 1, 3), restore_shape=[2, 8]
    ),
    "npu_one_hot": lambda: {"self": indices(0, 2, 5), "depth": 3},
    "npu_pad": lambda: {"input": floats(2, 3), "paddings": [1, 0, 2, 1]},
    "npu_rms_norm_backward": lambda: same("dy self", 3, 8) | {"gamma": floats(8), "rstd": floats(3, 1)},
    "npu_rotary_mul_backward": lambda: same("grad self", 3, 2, 8) | same("r1 r2", 3, 1, 8),
    "npu_scaled_masked_softmax": lambda: scores("x"),
    "npu_scaled_masked_softmax_backward": lambda: scores("y_grad y"),
    "npu_silu_": lambda: same("self", 3, 8),
    "npu_silu_backward": lambda: same("grad_output x0 x1", 3, 8),
    "npu_softmax_cross_entropy_with_logits": lambda: same("self labels", 3, 5),
    "npu_softmax_cross_entropy_with_logits_backward": lambda: same("self labels", 3, 5) | same("grad", 3),
    "npu_sort_v2": lambda: same("self", 3, 4),
    "npu_swiglu_backward": lambda: same("grad_output", 3, 4) | same("self", 3, 8),
    "scatter_update": cache,
    "scatter_update_": cache,
}
