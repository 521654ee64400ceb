"""From a launch's descriptions of its arguments to a whole kernel."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lowland import language as tl
from lowland._core import launcher
from lowland.jit.arguments import POINTER_TYPES, ByValue, DescriptorParts
from lowland.jit.tracing.guards import admitted
from lowland.language.constant import tuple_like
from lowland.language.dtypes import BY_CODE
from lowland.language.limits import DEEPEST_SYNTAX
from lowland.language.session import NeedsPrologue, Session, current
from lowland.language.values import build, emit

if TYPE_CHECKING:
    from lowland.jit.function import JITFunction, KernelParam


def _argument(description: tuple[Any, ...], param: KernelParam) -> Any:
    """The value that the kernel sees, from the launcher's description. Slots are taken in the launcher's order."""
    kind, detail, *rest = description
    if kind == launcher.CONSTANT:
        if not isinstance(detail, ByValue):
            return admitted(current(), detail)
        current().known[id(detail.value)] = detail.value  # its contents are in the launcher's key
        return detail.value
    if kind == launcher.TUPLE:
        items = [_argument(item, param) for item in rest[0]]
        return tl.tensor_descriptor(*items) if detail is DescriptorParts else tuple_like(detail, items)
    dtype = POINTER_TYPES[detail] if kind == launcher.TENSOR else BY_CODE[detail]
    if param.dtype and param.dtype.is_ptr():
        dtype = param.dtype
    value = build("param", dtype, 16 if rest[0] and current().on_gpu else 1)
    if dtype.is_ptr():
        return tl.tensor(value.handle, is_const=dtype.is_const() or param.is_const)
    if not rest[1]:
        return value
    return tl.full((), 1, dtype) if param.dtype else 1


_FRAMES = 12 * DEEPEST_SYNTAX
_changing_frames = threading.RLock()


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    """So that the limits on nesting do not depend on how deep the launch is in the program's own stack."""
    with _changing_frames:
        sys.setrecursionlimit(min(sys.getrecursionlimit() + _FRAMES, 2**31 - 1))
    try:
        yield
    finally:
        with _changing_frames:
            sys.setrecursionlimit(max(sys.getrecursionlimit() - _FRAMES, 1000))


@_room_to_recurse()
def trace(session: Session, function: JITFunction[Any], descriptions: tuple[Any, ...], on_gpu: bool) -> dict[str, Any]:
    """Builds the whole kernel in the session, and gives its arguments as it saw them."""
    for parameter in function.signature.parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD:
            raise TypeError(f"a kernel that is launched cannot take {parameter}: pass a tuple instead")
    session.source, session.node, session.on_gpu = function.source, function.tree, on_gpu
    arguments = {
        param.name: _argument(description, param)
        for param, description in zip(function.params, descriptions, strict=True)
    }
    mark = session.builder.mark()
    while True:
        try:
            walker = function.walker(dict(arguments))
            # Inside a loop of the prologue, `return` must end only this pass.
            walker.run_as_helper() if session.open_regions else walker.run_as_kernel()
            break
        except NeedsPrologue as needs:
            session.builder.rewind(mark)
            session.prologue[needs.make] = needs.make()
            mark = session.builder.mark()
    for _ in range(session.open_regions):
        emit("end")
    return arguments
