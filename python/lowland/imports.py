"""Hooks into imports: a function that runs before or after one, and a module that takes another's place."""

import builtins
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], object]]] = {}


class _WatchedSpec(ModuleSpec):
    """Python clears `_initializing` when the module's code has run, so this also serves an import that has begun."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value and self.name in sys.modules:
            for then in _waiting.pop(self.name, ()):
                then(sys.modules[self.name])


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _waiting else None
        if spec:
            spec.__class__ = _WatchedSpec
        return spec


def after_import(name: str, then: Callable[[Any], object]) -> None:
    """`then` is given the module."""
    module = sys.modules.get(name)
    if module and not getattr(module.__spec__, "_initializing", False):
        then(module)
        return
    _waiting.setdefault(name, []).append(then)
    if module:
        module.__spec__.__class__ = _WatchedSpec
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Replacement:
    def __init__(self, name: str, source: str) -> None:
        self._name, self._source = name, source

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        return ModuleSpec(name, self) if name == self._name else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self._name] = importlib.import_module(self._source)


def provide(name: str, source: str) -> None:
    """Makes `import name` give the module `source`. This is for a binary inside another package, which needs CANN."""
    sys.meta_path.insert(0, _Replacement(name, source))


def before_import(package: str, if_so: Callable[[], bool], then: Callable[[], None]) -> None:
    """Calls `then` at the first `import` statement for the package, or a part of it, at which `if_so` holds.

    It serves a package that is loaded already, for which Python would ask no finder.
    """
    previous = builtins.__import__

    def watching(name: str, *arguments: Any, **keywords: Any) -> Any:
        if name.partition(".")[0] == package and if_so():
            if builtins.__import__ is watching:
                builtins.__import__ = previous
            then()
        return previous(name, *arguments, **keywords)

    builtins.__import__ = watching
