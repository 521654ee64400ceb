"""The compilation in progress on this thread, which the language's functions add to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from lowland._core.compiler import Builder
from lowland.language.dialects import Dialect


class Site(NamedTuple):
    """A place in a kernel's source, which the IR knows by number."""

    source: Any
    node: Any
    message: str = ""  # of an assertion there


class Handle:
    """A variable or a region, as an operand."""

    def __init__(self, handle: int) -> None:
        self.handle = handle


class Restart(BaseException):
    """Asks an outer construct to build itself again, now that it knows more. Not an error, so none catches it."""


class NeedsPrologue(Restart):
    """`make` must build something before the kernel's first statement."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make


class Witness(Protocol):
    """Is shown each node before it is evaluated, and each call after it is made."""

    def visited(self, walker: Any, node: Any) -> None: ...
    def called(self, walker: Any, node: Any, callee: Any, args: Any, kwargs: Any, result: Any) -> None: ...


class Recorder(Protocol):
    """Is shown each operation after it is built. A result that is not new is an older value with the same meaning."""

    def built(self, session: Session, operation: str, operands: tuple[Any, ...], result: int, is_new: bool) -> None: ...


class Session:
    def __init__(
        self,
        name: str,
        dialect: Dialect,
        debug: bool,
        num_warps: int = 4,
        witness: Witness | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self.builder = Builder(name, dialect.number)
        self.dialect, self.witness, self.recorder = dialect, witness, recorder
        self.debug, self.num_warps = debug, num_warps
        self.source: Any = None
        self.node: Any = None
        self.sites: dict[Site, int] = {}
        self.guards: dict[tuple[int, str], tuple[object, str, object]] = {}
        self.call_depth = 0
        self.has_products = False
        self.stretch = 0  # numbers the runs of straight-line code
        self.prologue: dict[Callable[[], Any], Any] = {}
        self.open_regions = 0  # of the prologue

    def from_prologue(self, make: Callable[[], Any]) -> Any:
        if make not in self.prologue:
            raise NeedsPrologue(make)
        return self.prologue[make]

    def add(self, operation: str, *operands: Any, message: str = "") -> int:
        self.stretch += operation in ("if", "else", "for", "loop", "block", "end")
        self.has_products |= operation == "dot"
        site = self.sites.setdefault(Site(self.source, self.node, message), len(self.sites) + 1)
        if not self.recorder:
            return self.builder.build(site, operation, operands)
        mark = self.builder.mark()
        result = self.builder.build(site, operation, operands)
        self.recorder.built(self, operation, operands, result, result >= mark)
        return result

    def watch(self, owner: object, name: str, value: object) -> None:
        """The kernel is stale once `owner`, a dictionary or an object, holds something else under this name."""
        self.guards[id(owner), name] = owner, name, value

    @contextlib.contextmanager
    def entered(self) -> Iterator[Session]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: ContextVar[Session | None] = ContextVar("session", default=None)


def is_compiling() -> bool:
    return _current.get() is not None


def current() -> Session:
    session = _current.get()
    if session is None:
        raise ValueError("this function only works inside a kernel. Did you forget to add @triton.jit ?")
    return session
