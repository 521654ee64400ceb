"""Gluon is not built. Libraries import it beside their Triton kernels, so it is refused only where it is used."""

import functools
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from lowland import language
from lowland.jit import JITFunction
from lowland.language.dtypes import dtype

_PACKAGE = "triton.experimental.gluon"


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(f"{name} is Gluon, which lowland does not compile: use a kernel of triton.language")


class _Refusing(types.ModuleType):
    """A module, a function or a class of Gluon's. It can be named, and put in an annotation."""

    def __getattr__(self, name: str) -> Any:
        return member(self.__name__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(self.__name__)

    def __or__(self, other: Any) -> Any:
        return self

    __ror__ = __or__


def member(owner: str, name: str) -> Any:
    """Constants and dtypes are Triton's own, as they are upstream."""
    if name.startswith("_") or name == "fn":  # wrappers are followed through these, which must end
        raise AttributeError(name)
    shared = getattr(language, name, None)
    return shared if shared is language.constexpr or isinstance(shared, dtype) else _Refusing(f"{owner}.{name}")


class GluonJITFunction(JITFunction[Any]):
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(f"{self.__name__} ({self.source.filename}:{self.source.first_line})")

    def walker(self, arguments: dict[str, Any]) -> NoReturn:
        self()

    def _do_compile(self, *args: Any) -> NoReturn:
        self()


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    return functools.partial(GluonJITFunction, **settings) if fn is None else GluonJITFunction(fn, **settings)


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.startswith(_PACKAGE + ".") else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Refusing(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def serve_submodules() -> None:
    sys.meta_path.append(_Submodules())
