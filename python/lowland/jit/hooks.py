"""Who is told of launches and of kernels being loaded. With nobody listening, a launch calls no Python."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lowland._core import launcher

Grid = tuple[int, int, int]
# Called before a launch with the kernel, the grid and the arguments. Gives what to call after it.
Observer = Callable[[Any, Grid, tuple[Any, ...]], Callable[[], Any]]
Hook = TypeVar("Hook", bound=Callable[..., Any])

_observers: list[Observer] = []
# If set, tuners time nothing, and call it with themselves, their configurations and a launch's arguments.
rank_configs: Callable[..., Any] | None = None


def _tell_all(kernel: Any, grid: Grid, arguments: tuple[Any, ...]) -> Callable[[], Any]:
    with contextlib.ExitStack() as endings:
        for observer in tuple(_observers):
            endings.callback(observer(kernel, grid, arguments))
        return endings.pop_all().close


def set_observing(observer: Observer, observes: bool) -> None:
    _observers[:] = [each for each in _observers if each != observer] + [observer] * observes
    launcher.observe(_tell_all if len(_observers) > 1 else _observers[0] if _observers else None)


class HookChain(Generic[Hook]):
    """Functions that are called in turn. An empty chain is false."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Hook] = []
        self.reversed = reversed

    def add(self, func: Hook) -> None:
        self.calls += [func] * (func not in self.calls)
        _refresh()

    def remove(self, func: Hook) -> None:
        self.calls = [each for each in self.calls if each != func]
        _refresh()

    def __bool__(self) -> bool:
        return bool(self.calls)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for hook in self.calls[:: -1 if self.reversed else 1]:
            hook(*args, **kwargs)


# By the names of their knobs. A program may put a function or None in the place of a chain.
installed: dict[str, Any] = {
    "launch_enter_hook": HookChain(),
    "launch_exit_hook": HookChain(reversed=True),
    "kernel_load_start_hook": HookChain(),
    "kernel_load_end_hook": HookChain(reversed=True),
    "jit_cache_hook": None,
    "jit_post_compile_hook": None,
}


def install(name: str, hook: Any) -> None:
    installed[name] = hook
    _refresh()


def call(name: str, *args: Any) -> None:
    if hook := installed[name]:
        hook(*args)


def call_for_compile(name: str, kernel: Any) -> None:
    if not (hook := installed[name]):
        return
    function, key = kernel.function, kernel.title()
    facts = {"key": key, "signature": kernel.src.signature, "constants": kernel.src.constants, "is_warmup": False}
    facts |= {name: getattr(kernel.metadata, name) for name in ("num_warps", "num_stages", "num_ctas")}
    about = types.SimpleNamespace(module=function.module, name=function.__qualname__, jit_function=function)
    skips = hook(key=key, repr=key, fn=about, compile=facts, is_manual_warmup=False, already_compiled=False)
    if skips and name == "jit_cache_hook":
        raise NotImplementedError(f"jit_cache_hook asked to skip compiling {function.__name__}, which is not built")


class LaunchMetadata:
    """What a launch hook gets. The kernel's own `launch_metadata` runs only if `get` is called."""

    def __init__(self, kernel: Any, grid: Grid, arguments: tuple[Any, ...]) -> None:
        self._launch = kernel, grid, arguments
        self.data = {"name": kernel.name}
        self._describe = kernel.function.launch_metadata

    def get(self) -> dict[str, Any]:
        kernel, grid, arguments = self._launch
        describe, self._describe = self._describe, None
        if describe:
            self.data |= describe(grid, kernel.metadata, dict(zip(kernel.function.arg_names, arguments, strict=True)))
        return self.data


def _call_launch_hooks(kernel: Any, grid: Grid, arguments: tuple[Any, ...]) -> Callable[[], None]:
    metadata = LaunchMetadata(kernel, grid, arguments)
    call("launch_enter_hook", metadata)
    return functools.partial(call, "launch_exit_hook", metadata)


def _refresh() -> None:
    set_observing(_call_launch_hooks, bool(installed["launch_enter_hook"] or installed["launch_exit_hook"]))
