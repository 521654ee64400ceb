"""PyTorch's own attention on DTensors. It has rules for the GPU's kernels, but none for the CPU's, which npu uses."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from lowland.ops.sharding.local import Rule, run

_OPERANDS = "grad_out", "query", "key", "value", "out", "attn_mask"


def _attend(operator: torch._ops.OpOverload, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    given = dict(zip([each.name for each in operator._schema.arguments], arguments, strict=False)) | keywords
    heads = "b" + ("n" if given["key"].shape[1] > 1 else ".")
    rule = Rule(dict.fromkeys(_OPERANDS, heads + "..") | {"logsumexp": heads + "."}, [heads] * 3)
    with torch.no_grad():
        return run(operator, given, rule)


def register() -> None:
    aten = torch.ops.aten
    handlers: dict[Any, Any] = DTensor._op_dispatcher._custom_op_handlers
    handlers[aten._scaled_dot_product_flash_attention_for_cpu.default] = _attend
    handlers[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attend
