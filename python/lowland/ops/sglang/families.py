"""sgl_kernel_npu's modules. Most of its operators are torch_npu's under shorter names.

SGLang imports hundreds of them for any model, so every name can be imported. One that is not built raises when called.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from lowland.ops import library

PACKAGE = "sgl_kernel_npu"
# The operators of each module under `operators`. NAME=OTHER is torch_npu's OTHER, or this package's own.
_BUILT = {
    "activation": "swiglu=npu_swiglu",
    "attention": """
        attention_update=npu_attention_update flash_attention_qlens=_npu_flash_attention_qlens
        fused_infer_attention_score=npu_fused_infer_attention_score
        fused_infer_attention_score_get_max_workspace=_npu_fused_infer_attention_score_get_max_workspace
        fused_infer_attention_score_out=npu_fused_infer_attention_score.out
        fused_infer_attention_score_v2=npu_fused_infer_attention_score_v2 paged_attention=_npu_paged_attention
    """,
    "data_move": "format_cast=npu_format_cast",
    "mem_cache": """
        alloc_extend_indices reshape_and_cache=_npu_reshape_and_cache scatter_nd_update_=npu_scatter_nd_update_
        scatter_pa_kv_cache=npu_scatter_pa_kv_cache transfer_kv_all_layer_kv_split_lf_pf
        transfer_kv_per_layer_kv_split_pf_lf
    """,
    "mem_cache.memfabric": "",
    "mem_cache.memfabric.host_memory": "register_acl_host_memory",
    "norm": """
        add_rms_norm=npu_add_rms_norm gemma_rms_norm=npu_gemma_rms_norm rms_norm=npu_rms_norm split_qkv_rmsnorm_rope
    """,
    "rope": "fused_rope_qk_mqa interleave_rope=npu_interleave_rope mrope=npu_mrope rotary_mul=npu_rotary_mul",
    "sample": "row_argmax",
    "sampler": "apply_token_bitmask top_k_top_p=npu_top_k_top_p",
}
_UNBUILT = """
    attention.gdn attention.gdn.gdn_utils attention.kda batch_invariant elementwise embedding hyper_conn indexer
    indexer.indexer_utils lora mamba matmul mem_cache.prepare_sparse_kv_offload_rows moe multimodal quant speculative
""".split()


class UnsupportedGenerationError(NotImplementedError):
    """How SGLang learns that it must do without an operator."""


class _Unbuilt:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise UnsupportedGenerationError(f"the operator {self.__name__} is not built in lowland")


def get_impl(operator: Callable[..., Any], impl: str = "auto") -> Callable[..., Any]:
    return operator() if isinstance(operator, _Unbuilt) else operator


def get_hardware() -> SimpleNamespace:
    """`arch_id` is 3510 from the Ascend 950 on, and 2201 for the Atlas A2 and A3."""
    return SimpleNamespace(arch_id=3510 if torch.get_device_module("npu").get_soc_version() >= 260 else 2201)


def _with_impl(function: Callable[..., Any]) -> Callable[..., Any]:
    """`impl` chooses among a card's kernels for one operator. There is one here."""

    @functools.wraps(function)
    def call(*arguments: Any, impl: str = "auto", **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    return call


def _add_module(path: str, names: dict[str, Any], is_family: bool = False) -> None:
    def unbuilt(name: str) -> _Unbuilt:
        if name.startswith("_"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _Unbuilt(f"{module.__name__}.{name}")

    module = sys.modules[f"{PACKAGE}.{path}"] = ModuleType(f"{PACKAGE}.{path}")
    vars(module).update(names, __path__=[], **({"__getattr__": unbuilt} if is_family else {}))
    parent, _, name = module.__name__.rpartition(".")
    setattr(sys.modules[parent], name, module)


def publish() -> None:
    """Adds the modules to the package, which is being imported."""
    own = library.register(PACKAGE, ["sglang.pages", "sglang.rotary", "sglang.sampling"])
    known: Any = SimpleNamespace(**library.register() | own)
    _add_module("operators", {})
    for family, rows in (_BUILT | dict.fromkeys(_UNBUILT, "")).items():
        sources = {row.partition("=")[0]: row.rpartition("=")[2].split(".") for row in rows.split()}
        built = {name: _with_impl(functools.reduce(getattr, source, known)) for name, source in sources.items()}
        _add_module(f"operators.{family}", built, is_family=True)
    _add_module("operators.utils", {})
    _add_module("operators.utils.generation", {"get_hardware": get_hardware})
    _add_module(
        "operators.utils.registry", {"get_impl": get_impl, "UnsupportedGenerationError": UnsupportedGenerationError}
    )
