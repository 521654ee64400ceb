"""The compilation in progress on this thread, which the language's functions add to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from lowland._core.compiler import Builder
from lowland.language.dialects import Dialect
from lowland.language.limits import DEEPEST_LOOPS, DEEPEST_REGIONS, MOST_OPERATIONS, MOST_STEPS, LimitError

_ATOMICS = frozenset(["atomic", "atomic_system", "atomic_relaxed", "cas"])
READS, WRITES = _ATOMICS | {"load", "load_volatile"}, _ATOMICS | {"store"}

_UNROLL_LESS = "loop with `range`, which is not unrolled"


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
        self.accesses: dict[tuple[Site, str], None] = {}  # where it touches memory, and by which operation
        self.guards: dict[Any, tuple[object, str, object]] = {}
        self.known: dict[int, object] = {}  # by id: containers that the kernel made, or whose contents are watched
        self.uses = 0  # counts the calls of `current`
        self.steps = self.operations = 0  # those that a restart undid included
        self.call_depth = self.syntax_depth = self.region_depth = self.loop_depth = 0
        self.has_products = self.on_gpu = False
        self.needs: Any = None  # what the kernel asks of a GPU, if the dialect refuses
        self.stretch = 0  # numbers the runs of straight-line code
        self.prologue: dict[Callable[[], Any], Any] = {}
        self.open_regions = 0  # of the prologue

    def from_prologue(self, make: Callable[[], Any]) -> Any:
        if make not in self.prologue:
            raise NeedsPrologue(make)
        return self.prologue[make]

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise LimitError("unrolling and inlining the kernel takes over {} steps", MOST_STEPS, _UNROLL_LESS)

    @contextlib.contextmanager
    def in_region(self, is_loop: bool) -> Iterator[None]:
        if self.region_depth == DEEPEST_REGIONS:
            raise LimitError("run-time branches and loops nest over {} deep", DEEPEST_REGIONS, "use tl.where")
        if is_loop and self.loop_depth == DEEPEST_LOOPS:
            raise LimitError("run-time loops nest over {} deep", DEEPEST_LOOPS, "merge some of them")
        self.region_depth, self.loop_depth = self.region_depth + 1, self.loop_depth + is_loop
        try:
            yield
        finally:
            self.region_depth, self.loop_depth = self.region_depth - 1, self.loop_depth - is_loop

    def add(self, operation: str, *operands: Any, message: str = "") -> int:
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise LimitError("unrolled and inlined, the kernel has over {} operations", MOST_OPERATIONS, _UNROLL_LESS)
        self.stretch += operation in ("if", "else", "for", "loop", "block", "end")
        self.has_products |= operation == "dot"
        place = Site(self.source, self.node, message)
        site = self.sites.setdefault(place, len(self.sites) + 1)
        if operation in READS or operation in WRITES:
            self.accesses[place, operation] = None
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


compilation = _current.get  # the session or None, for those who build nothing in it


def current() -> Session:
    session = _current.get()
    if session is None:
        raise ValueError("this function only works inside a kernel. Did you forget to add @triton.jit ?")
    session.uses += 1
    return session
