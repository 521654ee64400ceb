"""Takes the place of vllm_ascend.vllm_ascend_C, a binary that links against CANN."""

from typing import Any

import torch

from lowland.ops import library
from lowland.ops.vllm.sleep import init_module, python_create_and_map, python_unmap_and_release

__all__ = ["init_module", "python_create_and_map", "python_unmap_and_release"]

library.register()
library.register("fla_npu", ["linear.convolution", "linear.fla"])
library.register("_C_ascend", [f"vllm.{name}" for name in ("embedding", "experts", "host", "linear", "lora", "rows")])
_own: Any = torch.ops._C_ascend

# Releases differ in what they call these.
_own.npu_recurrent_gated_delta_rule = torch.ops.fla_npu.recurrent_gated_delta_rule
_own.npu_moe_init_routing_custom = torch.ops.npu.npu_moe_init_routing_v2
_own.chunk_gated_delta_rule_fwd_h_vllm, _own.chunk_fwd_o_vllm = _own.chunk_gated_delta_rule_fwd_h, _own.chunk_fwd_o


class _Namespace(torch._ops._OpNamespace):
    """Its error stays an AttributeError, since vllm-ascend probes for operators and does without those that it can."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise AttributeError(f"the operator torch.ops._C_ascend.{name} is not built in lowland") from None


_own.__class__ = _Namespace
