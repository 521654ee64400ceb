"""triton.compile: compiling from a signature, without arguments."""

import dataclasses
import re
from typing import Any

from lowland import language as tl
from lowland._core import launcher
from lowland.device.settings import simulated_gpu
from lowland.jit.arguments import POINTER_TYPES, DescriptorParts
from lowland.jit.compiled import CompiledKernel, Target
from lowland.jit.function import JITFunction
from lowland.jit.options import Options
from lowland.jit.places import default_place
from lowland.language.dtypes import BY_CODE


@dataclasses.dataclass(frozen=True)
class GPUTarget:
    """`backend` is "cpu", "npu" or "cuda"; for CUDA, `arch` is the compute capability times ten."""

    backend: str
    arch: int | str
    warp_size: int


class ASTSource:
    """`signature` gives types by name, such as "*fp32" or "i32". `attrs` may give ("tt.divisibility", 16)."""

    def __init__(
        self,
        fn: JITFunction[Any],
        signature: dict[Any, Any],
        constexprs: Any = None,
        attrs: Any = None,
        constants: Any = None,
    ) -> None:
        def by_name(table: dict[Any, Any] | None) -> dict[str, Any]:
            keys = (key[0] if isinstance(key, tuple) else key for key in table or {})
            names = (fn.arg_names[key] if isinstance(key, int) else key for key in keys)
            return dict(zip(names, (table or {}).values(), strict=True))

        self.fn, self.name = fn, fn.__name__
        self.signature, self.constants = by_name(signature), by_name(constexprs or constants)
        self.attrs = by_name(attrs if isinstance(attrs, dict) else None)

    def descriptions(self) -> tuple[Any, ...]:
        """As the launcher would describe arguments of these types."""
        described: list[tuple[Any, ...]] = []
        for param in self.fn.params:
            if param.name in self.constants or (param.name not in self.signature and param.has_default):
                described.append((launcher.CONSTANT, self.constants.get(param.name, param.default)))
            elif self.signature.get(param.name, "constexpr") == "constexpr":
                raise ValueError(f"neither the signature nor the constexprs give {param.name}")
            else:
                is_aligned = any(tuple(attr) == ("tt.divisibility", 16) for attr in self.attrs.get(param.name, ()))
                described.append(_described(self.signature[param.name], is_aligned))
        return tuple(described)


def _described(name: Any, is_aligned: bool) -> tuple[Any, ...]:
    if isinstance(name, tuple):
        return launcher.TUPLE, type(name), [_described(item, False) for item in name]
    if descriptor := re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\]>", name):
        block = tuple(map(int, descriptor[2].split(",")))
        parts = _described((f"*{descriptor[1]}", ("i32",) * len(block), ("i64",) * len(block)), False)[2]
        return (
            launcher.TUPLE,
            DescriptorParts,
            [*parts, *((launcher.CONSTANT, each) for each in (block, "zero", False))],
        )
    dtype = tl.str_to_ty(name)
    if isinstance(dtype, tl.pointer_type):
        return launcher.TENSOR, POINTER_TYPES.index(dtype), is_aligned
    return launcher.SCALAR, BY_CODE.index(dtype), is_aligned, False


def compile(src: ASTSource, target: GPUTarget | None = None, options: dict[str, Any] | None = None) -> CompiledKernel:
    """Generates the source, and loads nothing: a CUDA target needs no GPU."""
    if not isinstance(src, ASTSource):
        raise NotImplementedError("triton.compile takes an ASTSource; files of Triton's MLIR cannot be read")
    if target is None:
        chosen = Target.at(default_place())
    elif target.backend == "cuda" and simulated_gpu():
        chosen = Target(False, 0, simulated_arch=int(target.arch))
    else:
        chosen = Target(target.backend == "npu", int(target.arch) if target.backend == "cuda" else 0)
    return CompiledKernel(src.fn, src.descriptions(), Options.read(options or {}, src.fn.debug), chosen)
