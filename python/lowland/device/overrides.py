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
_early: weakref.WeakKeyDictionary[Library, list[Callable[[Library], None]]] = weakref.WeakKeyDictionary()


def implement(name: str, kernel: Callable[..., Any], key: str = "PrivateUse1") -> None:
    """Registers a kernel of the device's own. `Library.impl` would take it for an override, and allow no other."""
    _own.m.impl(name, key, kernel, False)  # type: ignore[union-attr]


@functools.wraps(_register_in)
def _register_and_note(self: Library, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
    _register_in(self, op_name, fn, dispatch_key, **options)
    if self.ns == "aten" and str(dispatch_key or self.dispatch_key).endswith("PrivateUse1") and not native.started():
        again: dict[str, Any] = options | {
            "op_name": op_name,
            "fn": fn,
            "dispatch_key": dispatch_key,
            "allow_override": True,
        }
        _early.setdefault(self, []).append(functools.partial(_register_in, **again))


def watch() -> None:
    Library.impl = _register_and_note  # type: ignore[method-assign]


def restore() -> None:
    """Each goes into the library that it came from, and so goes away with it."""
    for library, registrations in list(_early.items()):
        for register in registrations if library.m is not None else ():
            register(library)
    _early.clear()
