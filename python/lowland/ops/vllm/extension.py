"""Takes the place of vllm_ascend.vllm_ascend_C, a binary that links against CANN."""

from typing import Any

import torch

from lowland.ops import library
from lowland.ops.vllm.sleep import init_module, python_create_and_map, python_unmap_and_release

__all__ = ["init_module", "python_create_and_map", "python_unmap_and_release"]

library.register("_C_ascend", ["vllm.experts", "vllm.host", "vllm.lora", "vllm.rows"])


class _Namespace(torch._ops._OpNamespace):
    """Its error stays an AttributeError, since vllm-ascend probes for operators and does without those that it can."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise AttributeError(f"the operator torch.ops._C_ascend.{name} is not built in lowland") from None


torch.ops._C_ascend.__class__ = _Namespace
