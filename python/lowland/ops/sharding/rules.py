"""Which axes of an operator may stay sharded. One that has no rule here runs on replicas, which is right but slow."""

import string
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from lowland.ops.arguments import not_built
from lowland.ops.sharding.local import WHOLE, Rule


def _axes(tensor: Tensor, whole: int = 0) -> str:
    """A letter for each axis but the last few."""
    return string.ascii_lowercase[: max(tensor.dim() - whole, 0)] + WHOLE * whole


def _alike(letters: str, arguments: str, results: int = 1, sums: int = 0) -> Rule:
    """The arguments and first results have the same axes. The next results are sums over them."""
    return Rule(dict.fromkeys(arguments.split(), letters), [letters] * results + [""] * sums)


def _gate(a: Any) -> Rule:
    letters = _axes(a.self)
    return _alike(letters.replace(letters[a.dim], WHOLE), "self grad_output gelu", 2)


def _norm_gradient(a: Any) -> Rule:
    return _alike(_axes(a.self, a.gamma.dim()), "dy self rstd", 1, 1) if a.rstd.dim() == a.self.dim() else Rule()


def _rotation_gradient(a: Any) -> Rule:
    letters = _axes(a.self, 1)

    def own(table: Tensor) -> str:
        pairs = zip(letters[-table.dim() :], table.shape, strict=True)
        return "".join("_" if length == 1 else letter for letter, length in pairs)

    return Rule(dict.fromkeys(("grad", "self", "r1", "r2"), letters), [letters, own(a.r1), own(a.r2)])


def _attention(a: Any, is_gradient: bool = False) -> Rule:
    if a.keep_prob < 1:
        if not (a.seed or a.offset or getattr(a, "dropout_mask", None) is not None):
            raise not_built("dropout on DTensors without a seed or a mask")
        return Rule()
    layout = a.input_layout.upper()
    if layout == "TND" and not a.softmax_layout:  # the statistics are then stored in another order than their shape's
        return Rule()
    if is_gradient and (a.pse is not None or a.sink is not None):
        return Rule()
    letters = {"B": "b", "N": "n" if "N" in layout and a.key.shape[layout.index("N")] > 1 else WHOLE}
    operand, row, scores = (
        "".join(letters.get(axis, WHOLE) for axis in axes)
        for axes in (layout, "TND" if layout == "TND" else "BNSD", "BNSS")
    )
    arguments = {
        **dict.fromkeys(("query", "key", "value", "dy", "attention_in"), operand),
        **dict.fromkeys(("softmax_max", "softmax_sum"), row),
        **dict.fromkeys(("pse", "atten_mask"), scores),
        "sink": letters["N"],
    }
    return Rule(arguments, [operand] * 3 if is_gradient else [operand, row, row], {"head_num": "n"})


def _losses(a: Any) -> Rule:
    """A mean would need the other ranks' counts."""
    if a.reduction == "mean":
        return Rule()
    return Rule({"input": "r.", "target": "r"}, ["r" if a.reduction == "none" else "", "r."])


def _grouped_product(a: Any) -> Rule:
    """Columns may be sharded, as in a column-parallel layer."""
    if a.scale or a.antiquant_scale or a.weight_dtype or not a.weight[0].is_floating_point():
        return Rule()
    dimensions = 3 if a.group_type == 2 and a.split_item in (2, 3) else a.x[0].dim()
    if any(each.dim() != a.x[0].dim() for each in a.x) or any(each.shape[-1] == 1 for each in a.weight):
        return Rule()
    groups = max(len(a.x), len(a.weight), 0 if a.group_list is None else len(a.group_list))
    return Rule({"weight": "n", "bias": "n"}, [WHOLE * (dimensions - 1) + "n"] * groups)


def _refuse_random(a: Any) -> Rule:
    raise not_built("drawing a mask for DTensors")


_RULES: dict[str, Callable[[Any], Rule]] = {
    "npu_rms_norm npu_gemma_rms_norm": lambda a: _alike(_axes(a.self, a.gamma.dim()), "self", 2),
    "npu_rms_norm_backward": _norm_gradient,
    "npu_add_rms_norm npu_add_layer_norm": lambda a: _alike(_axes(a.x1, a.gamma.dim()), "x1 x2", 4),
    "npu_deep_norm": lambda a: _alike(_axes(a.x, a.gamma.dim()), "x gx", 3),
    "npu_layer_norm_eval": lambda a: _alike(_axes(a.input, len(a.normalized_shape)), "input"),
    "npu_swiglu npu_swiglu_backward npu_geglu npu_geglu_grad": _gate,
    "npu_silu npu_mish npu_gelu npu_fast_gelu npu_dtype_cast": lambda a: _alike(_axes(a.self), "self"),
    "npu_gelu_backward npu_fast_gelu_backward": lambda a: _alike(_axes(a.self), "self grad grad_output"),
    "fast_gelu": lambda a: _alike(_axes(a.input), "input"),
    "npu_transpose": lambda a: Rule({"self": _axes(a.self)}, ["".join(_axes(a.self)[axis] for axis in a.perm)]),
    "npu_rotary_mul": lambda a: _alike(_axes(a.self, 1), "self r1 r2"),
    "npu_rotary_mul_backward": _rotation_gradient,
    "npu_scaled_masked_softmax": lambda a: _alike("bn..", "x mask"),
    "npu_fusion_attention": _attention,
    "npu_fusion_attention_grad": lambda a: _attention(a, is_gradient=True),
    "npu_cross_entropy_loss": _losses,
    "npu_grouped_matmul": _grouped_product,
    "npu_apply_adam npu_apply_adam_w": lambda a: _alike(_axes(a.grad), "grad out max_grad_norm", 3),
    "npu_moe_token_permute": lambda a: Rule({"tokens": ".h"}, [".h"]),
    "npu_moe_token_unpermute": lambda a: Rule({"permuted_tokens": ".h"}, [".h"]),
    "_npu_dropout npu_dropout_with_add_softmax": _refuse_random,
}
_BY_OPERATOR = {name: rule for names, rule in _RULES.items() for name in names.split()}


def rule_for(operator: str, given: dict[str, Any]) -> Rule:
    if "hcom" in given:
        raise not_built("a DTensor, which has a group of its own beside hcom,")
    return _BY_OPERATOR[operator](SimpleNamespace(**given)) if operator in _BY_OPERATOR else Rule()
