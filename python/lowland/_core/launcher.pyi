from collections.abc import Callable
from typing import Any

from lowland._core.compiler import Builder

# What `configure`'s `kinds` says of a type, and the first item of an argument's description.
CONSTANT: int
TENSOR: int
FOREIGN: int
WRAPPED: int
SCALAR: int
TUPLE: int
# A parameter's flags.
IS_CONSTEXPR: int
ANY_VALUE: int
ANY_ALIGNMENT: int
ABSENT: object

def configure(
    kinds: dict[Any, Any],
    dtypes: dict[Any, Any],
    places: dict[Any, Any],
    options: dict[Any, Any],
    adapt: Callable[[Any, bool], Any],
    place_of: Callable[[Any], Any],
    /,
) -> None: ...
def observe(observer: Callable[[Any, tuple[int, int, int], tuple[Any, ...]], Callable[[], Any]] | None, /) -> None: ...
def watch_tracers(is_tracing: Callable[[], bool], globals: dict[str, Any], flag: str, /) -> None: ...
def test_storages(capsule: object, /) -> None: ...
def set_recorder(capsule: object, /) -> None: ...
def set_checker(checker: Callable[..., Any] | None, number: int, /) -> None: ...

class Kernel:
    _has_twin: bool
    _has_barrier: bool
    def _launch(self, grid: tuple[int, int, int], slots: bytes, place: tuple[Any, ...], /) -> None: ...
    def _load(self, builder: Builder, label: bytes, /) -> None: ...
    def _file(self) -> tuple[str, int]: ...
    def _watch(self, guards: tuple[tuple[object, str, object], ...], /) -> None: ...

class Launcher:
    pre_run_hooks: list[Callable[..., Any]]
    _rehearsal: Callable[[Any, tuple[Any, ...], bytes, Any], bytes] | None
    @property
    def _kernels(self) -> dict[bytes, Any]: ...
    def _declare(self, parameters: tuple[tuple[str, object, int, int], ...], positional_count: int, /) -> None: ...
    def run(self, *args: Any, **kwargs: Any) -> Any: ...
    def __getitem__(self, grid: Any) -> Callable[..., Any]: ...
