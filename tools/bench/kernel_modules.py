"""Imports vllm-ascend's kernels from a checkout of any age, for timing them. The vLLM of that age is not needed."""

import importlib
import logging
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tools.conformance.surroundings import add_module


def _needs_vllm(*args: Any, **kwargs: Any) -> Any:
    raise ModuleNotFoundError("No module named 'vllm': this function is only a name, for modules that import it")


def make_importable(checkout: Path) -> None:
    triton = importlib.import_module("triton")
    library = torch.library.Library("vllm", "FRAGMENT")

    def register(op_name: str, op_func: Callable[..., Any], mutates_args: Any = (), **ignored: Any) -> None:
        library.define(op_name + torch.library.infer_schema(op_func, mutates_args=mutates_args or ()))
        library.impl(op_name, op_func, "PrivateUse1")

    def vector_cores(device: Any = None) -> int:
        return triton.runtime.driver.active.utils.get_aivector_core_num()

    add_module("vllm.triton_utils", triton=triton, tl=triton.language, HAS_TRITON=True)
    add_module("vllm.utils.math_utils", cdiv=triton.cdiv, next_power_of_2=lambda n: triton.next_power_of_2(max(n, 1)))
    add_module("vllm.utils.torch_utils", direct_register_custom_op=register)
    add_module("vllm.utils.platform_utils", num_compute_units=vector_cores)
    add_module("vllm.v1.attention.backends.utils", PAD_SLOT_ID=-1)
    add_module("vllm.logger", logger=logging.getLogger("vllm"))
    add_module("vllm.v1.outputs", LogprobsTensors=types.SimpleNamespace)
    add_module("vllm.forward_context", get_forward_context=_needs_vllm)
    add_module("vllm.distributed", get_pcp_group=_needs_vllm)
    add_module("vllm.distributed.communication_op", tensor_model_parallel_all_reduce=lambda tensor: tensor)
    # These packages' __init__ files import all of vLLM, so they are left out.
    package = checkout / "vllm_ascend"
    for name in ("", ".ops", "._310p", "._310p.ops", "._310p.ops.fla"):
        add_module("vllm_ascend" + name, __path__=[str(package) + name.replace(".", "/")])
    importlib.import_module("vllm_ascend.ops.triton.triton_utils").init_device_properties_triton()
    # Importing these registers the torch.ops.vllm operators, as vllm_ascend.ops would.
    for name in ("split_qkv_rmsnorm_mrope", "split_qkv_rmsnorm_rope", "split_qkv_tp_rmsnorm_rope"):
        importlib.import_module(f"vllm_ascend.ops.triton.linearnorm.{name}")
