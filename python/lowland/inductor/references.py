"""Inductor would copy the text of a user's kernel into its generated code, without the modules that it names, its
dialect or its lines. It gets a reference to the kernel instead."""

import contextlib
import pkgutil
import sys
import weakref
from typing import Any

from lowland.jit.dialect_choice import asks_for_ascend
from lowland.jit.function import JITFunction
from lowland.tuning.layers import jit_function_in

_MARK = "lowland kernel "
_known: dict[str, list[weakref.ref[JITFunction[Any]]]] = {}


def _identity(function: JITFunction[Any]) -> str:
    """The same in every process, and another once the kernel is edited. Inductor's caches are keyed by it."""
    dialect = "ascend" if asks_for_ascend(function.__globals__) else "upstream"
    return f"{function.module}:{function.__qualname__} {dialect} {function.cache_key}"


def _reference(function: JITFunction[Any]) -> str:
    """Kernels that a factory has made may differ in what no hash sees, so they are also numbered."""
    identity = _identity(function)
    alike = _known.setdefault(identity, [])
    if weakref.ref(function) not in alike:
        alike.append(weakref.ref(function))
    return f"{identity} {alike.index(weakref.ref(function))}"


def _look_for(name: str) -> None:
    """Code from a cache may run where nothing has been traced."""
    if graphs := sys.modules.get("torch._higher_order_ops.triton_kernel_wrap"):
        for kernel in list(graphs.kernel_side_table.id_to_kernel.values()):
            _reference(jit_function_in(kernel))
    with contextlib.suppress(ImportError, AttributeError, TypeError, ValueError):
        _reference(jit_function_in(pkgutil.resolve_name(name)))


def referred_to_by(stub: JITFunction[Any]) -> JITFunction[Any] | None:
    """None for a kernel of Inductor's own."""
    text = getattr(stub.fn, "__annotations__", {}).get("return", "")
    if not text.startswith(_MARK):
        return None
    identity, _, number = text.removeprefix(_MARK).rpartition(" ")
    name = identity.rsplit(" ", 2)[0]
    if identity not in _known:
        _look_for(name)
    for each in _known.get(identity, [])[int(number) :][:1]:
        if function := each():
            return function
    raise RuntimeError(f"this compiled graph launches the kernel {name}, which has changed or is gone: compile again")


def _stub(function: JITFunction[Any], *arguments: Any, **keywords: Any) -> str:
    parameters = ", ".join(each.name + ": tl.constexpr" * each.is_constexpr for each in function.params)
    return f"def {function.__name__}({parameters}) -> {_MARK + _reference(function)!r}:\n    pass\n"


def refer_to_kernels(wrapper: Any) -> None:
    wrapper.user_defined_triton_kernel_transitive_closure_source_code = _stub
