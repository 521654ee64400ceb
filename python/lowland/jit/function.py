"""@triton.jit"""

from __future__ import annotations

import ast
import collections
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from lowland import language as tl
from lowland._core import launcher
from lowland.jit import asynchronous, hooks, tracers
from lowland.jit.arguments import has_storage, tensors_in
from lowland.jit.compiled import CompiledKernel, Target
from lowland.jit.dialect_choice import is_users
from lowland.jit.options import Options
from lowland.jit.places import Place
from lowland.jit.stand_ins import MockTensor
from lowland.jit.strict.walker import StrictWalker
from lowland.jit.tracing.guards import admitted, watched_call
from lowland.jit.tracing.source import Source
from lowland.jit.tracing.statements import Walker
from lowland.language.constant import plain
from lowland.language.dtypes import BY_CODE, named_dtype
from lowland.language.limits import DEEPEST_CALLS, LimitError
from lowland.language.session import compilation, current

Function = TypeVar("Function")


class KernelInterface(Generic[Function]):
    """Whatever is launched as kernel[grid](...). A subclass supplies `run`."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define run()")

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compile without launching. A dtype may stand for a tensor."""
        work = functools.partial(self.run, *map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)
        mode = asynchronous.active_mode.get()
        return mode.submit(work) if mode else work()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)


class KernelParam:
    def __init__(
        self, num: int, param: inspect.Parameter, do_not_specialize: bool, do_not_specialize_on_alignment: bool
    ) -> None:
        self.num, self.name, self.default = num, param.name, param.default
        self.has_default = param.default is not param.empty
        self.do_not_specialize = do_not_specialize
        self.do_not_specialize_on_alignment = do_not_specialize_on_alignment
        given = "" if param.annotation is param.empty else param.annotation
        self.annotation = given.__name__ if isinstance(given, type) else str(given)
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = not self.is_constexpr and "const" in self.annotation
        self.dtype = given if isinstance(given, tl.dtype) else named_dtype(self.annotation)

    @property
    def declaration(self) -> tuple[str, Any, int, int]:
        flags = launcher.IS_CONSTEXPR * self.is_constexpr | launcher.ANY_VALUE * self.do_not_specialize
        flags |= launcher.ANY_ALIGNMENT * self.do_not_specialize_on_alignment
        scalar = tl.uint64 if self.dtype and self.dtype.is_ptr() else self.dtype
        default = self.default if self.has_default else launcher.ABSENT
        return sys.intern(self.name), default, flags, BY_CODE.index(scalar) if scalar in BY_CODE else -1


class _PerDevice(collections.defaultdict[Any, Any]):
    """Triton keeps a cache for each device. Here each is a view of the one cache."""

    def __init__(self, kernels: dict[bytes, Any], view: Any) -> None:
        super().__init__(lambda: view, {0: view})
        self.kernels = kernels

    def clear(self) -> None:
        self.kernels.clear()


class JITCallable:
    """A Python function that kernels may call."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.signature = inspect.signature(fn)
        self.source = Source.of(fn)
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__module__, self.__doc__ = fn.__module__, fn.__doc__
        self.__globals__ = inspect.unwrap(fn).__globals__

    @property
    def src(self) -> str:
        return self.source.text

    @src.setter
    def src(self, text: str) -> None:
        self._unsafe_update_src(text)

    def _unsafe_update_src(self, text: str) -> None:
        self.source = Source(text, self.source.filename, self.source.first_line)

    @property
    def starting_line_number(self) -> int:
        return self.source.first_line

    @property
    def tree(self) -> ast.FunctionDef:
        return self.source.tree

    def parse(self) -> ast.Module:
        return self.source.parse()

    @property
    def cache_key(self) -> str:
        """A hash of its source, of the helpers that it names, and of their constants."""
        return hashlib.sha256("\0".join(self._fingerprint(set())).encode()).hexdigest()

    def _fingerprint(self, seen: set[int]) -> Iterable[str]:
        seen.add(id(self))
        yield self.src
        outer = self.__globals__ | inspect.getclosurevars(self.fn).nonlocals
        for node in ast.walk(self.tree):
            value = _named_by(node, outer)
            if isinstance(value, JITCallable) and id(value) not in seen:
                yield from value._fingerprint(seen)
            elif isinstance(value, (tl.constexpr, tl.dtype, int, float, str, tuple)):
                yield repr(value)


def _named_by(node: ast.AST, outer: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute) and isinstance(owner := _named_by(node.value, outer), (types.ModuleType, type)):
        return getattr(owner, node.attr, None)
    return outer.get(node.id) if isinstance(node, ast.Name) else None


class ConstexprFunction(JITCallable):
    """Python runs it: on the host, or on a kernel's constants while that compiles."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        session = compilation()
        if session is None:
            return self.fn(*args, **kwargs)
        keywords = {name: _folded(value) for name, value in kwargs.items()}
        return watched_call(session, self.fn, tuple(map(_folded, args)), keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def _folded(value: Any) -> Any:
    value = plain(value)
    return value.constant if isinstance(value, tl.tensor) and value.constant is not None else value


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    return ConstexprFunction(fn)


class JITFunction(launcher.Launcher, JITCallable, KernelInterface[Function]):
    """A kernel, or a helper that kernels inline."""

    kernel_type = CompiledKernel  # `lowland check` puts its own here

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[Any], str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        JITCallable.__init__(self, fn)
        self.module, self.version, self.debug, self.noinline = fn.__module__, version, debug, noinline
        self.launch_metadata, self._repr = launch_metadata, repr
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        exempt = self.do_not_specialize, self.do_not_specialize_on_alignment
        parameters = list(self.signature.parameters.values())
        self.params = [
            KernelParam(num, each, *(num in listed or each.name in listed for listed in exempt))
            for num, each in enumerate(parameters)
        ]
        self.arg_names = [param.name for param in self.params]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]
        self.pre_run_hooks = []
        positional_count = sum(each.kind <= each.VAR_POSITIONAL for each in parameters)
        if any(each.kind == each.VAR_POSITIONAL for each in parameters):
            vars(self)["run"] = functools.partial(self._run_with_star, positional_count - 1)
        self._declare(tuple(param.declaration for param in self.params), positional_count)
        self.cache = _PerDevice(self._kernels, self._kernels)

    @functools.cached_property
    def device_caches(self) -> dict[Any, Any]:
        return _PerDevice(self._kernels, self.create_binder())

    def create_binder(self) -> tuple[Any, ...]:
        from lowland.jit import ahead
        from lowland.jit.host.binder import create_binder

        vars(self).update(ASTSource=ahead.ASTSource, compile=ahead.compile, CompiledKernel=CompiledKernel)
        return self._kernels, *create_binder(self)

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{self.__qualname__})"

    def __reduce__(self) -> str:
        """By name, as a function is pickled."""
        return self.__qualname__

    def repr(self, specialisation: Any) -> str:
        return self._repr(specialisation) if self._repr else self.__name__

    def _run_with_star(self, named: int, /, *args: Any, **kwargs: Any) -> Any:
        """To the launcher, `*rest` is one parameter that takes a tuple."""
        if len(args) < named:
            return type(self).run(self, *args, **kwargs, **{self.arg_names[named]: ()})
        return type(self).run(self, *args[:named], args[named:], **kwargs)

    def is_gluon(self) -> bool:
        return False

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        self.pre_run_hooks.append(hook)

    def _run_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for hook in self.pre_run_hooks:
            hook(*args, **{name: value for name, value in kwargs.items() if name not in ("grid", "warmup")})

    def _refuse_tracing(self, values: tuple[Any, ...]) -> None:
        if any(map(has_storage, tensors_in(values))):
            tracers.refuse_tracing(self.__name__)

    def _do_compile(self, descriptions: tuple[Any, ...], options: dict[str, Any], place: Place) -> CompiledKernel:
        """It has Triton's name, under which programs watch for new specialisations."""
        kernel = self.kernel_type(self, descriptions, Options.read(options, self.debug), Target.at(place))
        hooks.call_for_compile("jit_cache_hook", kernel)
        kernel._init_handles()
        hooks.call_for_compile("jit_post_compile_hook", kernel)
        return kernel

    def walker(self, arguments: dict[str, Any]) -> Walker:
        session = current()
        session.watch(vars(self), "source", self.source)
        kind = StrictWalker if session.needs and is_users(self.__globals__) else Walker
        return kind(session, inspect.unwrap(self.fn), self.source, arguments)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if compilation() is None:
            raise RuntimeError(
                f"Cannot call @triton.jit'd outside of the scope of a kernel: launch {self.__name__}[grid](...)"
            )
        session = current()
        if session.call_depth == DEEPEST_CALLS:
            raise LimitError(
                "calls nest over {} deep", DEEPEST_CALLS, "they are inlined, so constants must end a recursion"
            )
        given = self.signature.bind(*args, **kwargs)
        defaults = (param for param in self.params if param.has_default and param.name not in given.arguments)
        arguments = {param.name: admitted(session, param.default) for param in defaults}
        given.apply_defaults()
        arguments = {name: plain(value) for name, value in given.arguments.items()} | arguments
        session.call_depth += 1
        try:
            return self.walker(arguments).run_as_helper()
        finally:
            session.call_depth -= 1


class InterpretedFunction(KernelInterface[Function]):
    """Kernels are never interpreted, but PyTorch asks whether one is an instance of this."""


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Makes a function a kernel. The settings are JITFunction's."""
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)
