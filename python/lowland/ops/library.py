"""Gathers the operators, and gives them their other spelling: torch.ops.npu.NAME."""

import functools
import importlib
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.imports import after_import
from lowland.ops import opaque
from lowland.ops.arguments import Lengths
from lowland.ops.declaration import NAMESPACES, Declaration
from lowland.ops.dtype_codes import DtypeCode

_MODULES = """
    aliases.layers aliases.shapes attention.gradient attention.latent attention.older attention.paged_cache
    attention.serving attention.sparse attention.training collectives.experts collectives.products collectives.sums
    experts.combining experts.gating experts.gradients experts.routing experts.routing_map linear.delta_rule
    matmul.accumulating matmul.few_rows matmul.floats matmul.gated matmul.grouped matmul.quantised mixing
    quantisation.blocked quantisation.fused quantisation.microscaled quantisation.scaled rows.activations rows.dropout
    rows.gates rows.group_norms rows.losses rows.norms rows.rotary rows.sampling rows.softmax tensors updates.adam
""".split()
_SCHEMA_TYPES: dict[Any, str] = {
    **{kind: kind.__name__ for kind in (Tensor, int, float, bool, str)},
    **{kind | None: f"{kind.__name__}?" for kind in (Tensor, int, float, bool, str)},
    Sequence[int]: "int[]",
    Sequence[Tensor]: "Tensor[]",
    list[Tensor]: "Tensor[]",
    Sequence[Tensor] | None: "Tensor[]?",
    Sequence[int] | None: "int[]?",
    Sequence[bool] | None: "bool[]?",
    DtypeCode: "int?",
    Lengths: "int[]?",
    None: "()",
}


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def _schema(declaration: Declaration) -> str:
    signature, written, given = inspect.signature(declaration.function), declaration.written, declaration.schema or {}
    positional: list[str] = []
    keywords = [f"{kind} {name}=None" for name, kind in declaration.unbuilt.items()]
    for name, parameter in signature.parameters.items():
        alias = f"({'ab'[written.index(name)]}!)" if name in written else ""
        declared = given.get(name) or f"{_SCHEMA_TYPES[parameter.annotation]}{alias} {name}"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        (keywords if parameter.kind is parameter.KEYWORD_ONLY else positional).append(declared + default)
    results = signature.return_annotation
    returns = given.get("return") or _SCHEMA_TYPES.get(results)
    returns = returns or f"({', '.join(_SCHEMA_TYPES[each] for each in results.__args__)})"
    return f"({', '.join([*positional, '*', *keywords] if keywords else positional)}) -> {returns}"


def register(namespace: str = "npu", modules: Sequence[str] = _MODULES) -> dict[str, Any]:
    """Returns every operator of the namespace, by name."""
    for module in modules:
        importlib.import_module(f"{__package__}.{module}")
    library, declared = _library(namespace), NAMESPACES[namespace]
    for name, declaration in declared.items():
        if declaration.schema is not None and not hasattr(getattr(torch.ops, namespace), name):
            library.define(name + _schema(declaration))
            if declaration.steps:
                opaque.register(library, name, declaration.steps)
            else:
                library.impl(name, declaration.function, "CompositeImplicitAutograd")
    return {name: declaration.function for name, declaration in declared.items()}


def _shard_attention(module: Any) -> None:
    importlib.import_module(f"{__package__}.sharding.attention").register()


after_import("torch.distributed.tensor", _shard_attention)
