"""Lets libraries replace PyTorch's operators on npu, as FlagGems does.

The dispatcher takes the latest kernel, and the device registers its own at first use. So what a library registers
before then is registered again, on top.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch.library import Library

from lowland._core import device as native

_register_in = Library.impl
_own = Library("aten", "IMPL")
_early: list[tuple[weakref.ref[Library], tuple[Any, Any, str], dict[str, Any]]] = []


def implement(name: str, kernel: Callable[..., Any], key: str = "PrivateUse1") -> None:
    """Registers a kernel of the device's own. `Library.impl` would take it for an override, and allow no other."""
    _own.m.impl(name, key, kernel, False)  # type: ignore[union-attr]


@functools.wraps(_register_in)
def _register_and_note(self: Library, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
    _register_in(self, op_name, fn, dispatch_key, **options)
    if self.ns == "aten" and str(dispatch_key or self.dispatch_key).endswith("PrivateUse1") and not native.started():
        _early.append((weakref.ref(self), (op_name, fn, dispatch_key), options | {"allow_override": True}))


def watch() -> None:
    Library.impl = _register_and_note  # type: ignore[method-assign]


def restore() -> None:
    """Each goes into the library that it came from, and so goes away with it."""
    for reference, arguments, options in _early:
        if (library := reference()) is not None and library.m is not None:
            _register_in(library, *arguments, **options)
    _early.clear()
