"""Inductor's hand-written kernels on `npu`: matrix products under max-autotune, and FlexAttention."""

import functools
from typing import Any

import torch

from lowland import device
from lowland._core import runtime
from lowland.device import shim
from lowland.inductor.npu import runs_on_cpu


def _backing(kind: str | None) -> str | None:
    return device.backend() if kind == shim.label else kind


def use_backing_products(registry: Any) -> None:
    if not (original := getattr(registry, "get_template_heuristic", None)):
        return

    @functools.wraps(original)
    def get_template_heuristic(template_name: str, device_type: str, op_name: str) -> Any:
        return original(template_name, _backing(device_type), op_name)

    registry.get_template_heuristic = get_template_heuristic


def use_backing_tiles(choices: Any) -> None:
    original = choices.InductorChoices.get_config_heuristics

    @functools.wraps(original)
    def get_config_heuristics(self: Any, device_type: str | None = "cuda") -> Any:
        return original(self, _backing(device_type))

    choices.InductorChoices.get_config_heuristics = get_config_heuristics


def allow_flex_attention(module: Any) -> None:
    original = module._validate_device

    def validate_device(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "npu":
            original(query, key, value)

    module._validate_device = validate_device


def split_decoding_by_threads(decoding: Any) -> None:
    """Inductor would ask CUDA for its number of multiprocessors."""
    original = decoding.get_split_k

    @functools.wraps(original)
    def get_split_k(batch: Any, heads: Any, *arguments: Any, **keywords: Any) -> int:
        if not all(map(runs_on_cpu, decoding.V.graph.device_types)):
            return original(batch, heads, *arguments, **keywords)
        programs = batch * heads
        return max(runtime.thread_count() // int(programs), 1) if str(programs).isdecimal() else 1

    decoding.get_split_k = get_split_k


def autocast_flex_attention(module: Any) -> None:
    key, operator = torch._C._dispatch_key_parse("AutocastPrivateUse1"), module.flex_attention
    if torch._C.DispatchKey.AutocastCUDA not in operator.py_kernels or key in operator.py_kernels:
        return

    @operator.py_impl(key)
    def with_casts(*arguments: Any, **keywords: Any) -> Any:
        dtype = torch.get_autocast_dtype("npu")
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
            cast = [each if each.dtype == torch.float64 else each.to(dtype) for each in arguments[:3]]
            return operator(*cast, *arguments[3:], **keywords)
