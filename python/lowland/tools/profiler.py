"""triton.profiler: a tree of scopes and launches with their wall times, written as Proton's .hatchet file."""

import atexit
import contextlib
import dataclasses
import functools
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lowland.jit import hooks
from lowland.jit.host.timing import gpu_in_use

DEFAULT_PROFILE_NAME = "proton"
TIME = "time (ns)"


@dataclasses.dataclass
class _Node:
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)  # its own, without its children's
    children: dict[str, "_Node"] = dataclasses.field(default_factory=dict)

    def add(self, path: list[str], metrics: dict[str, float]) -> None:
        for name in path:
            self = self.children.setdefault(name, _Node())
        self.metrics |= {name: self.metrics.get(name, 0) + value for name, value in metrics.items()}

    def as_json(self, name: str) -> dict[str, Any]:
        children = [child.as_json(key) for key, child in self.children.items()]
        return {"frame": {"name": name, "type": "function"}, "metrics": self.metrics, "children": children}


@dataclasses.dataclass
class _Session:
    file: Path
    reads_metadata: bool
    is_active: bool = True
    root: _Node = dataclasses.field(default_factory=_Node)


@dataclasses.dataclass
class _Span:
    name: str
    metrics: dict[str, Any]
    sessions: list[_Session]
    start_ns: int
    children_ns: int = 0


class _Open(threading.local):
    def __init__(self) -> None:
        self.spans: list[_Span] = []
        self.state: str | None = None


_sessions: dict[int, _Session] = {}
_numbers, _open, _lock = itertools.count(), _Open(), threading.Lock()


def _active() -> list[_Session]:
    return [session for session in tuple(_sessions.values()) if session.is_active]


def _now_ns() -> int:
    if gpu_in_use() and not (cuda := sys.modules["torch"].cuda).is_current_stream_capturing():
        cuda.synchronize()
    return time.perf_counter_ns()


def enter_scope(name: str, *, metrics: dict[str, Any] | None = None) -> None:
    sessions = _active()
    _open.spans.append(_Span(name, dict(metrics or {}), sessions, _now_ns() if sessions else 0))


def exit_scope(name: str | None = None, *, metrics: dict[str, Any] | None = None) -> None:
    spans = _open.spans
    if not spans or name not in (None, spans[-1].name):
        raise ValueError(f"Scope name mismatch: {name!r} ends, but the open ones are {[each.name for each in spans]}")
    path = [each.name for each in spans]
    span = spans.pop()
    if not span.sessions:
        return
    elapsed_ns = _now_ns() - span.start_ns
    if spans:
        spans[-1].children_ns += elapsed_ns
    numbers = {key: float(value) for key, value in (span.metrics | (metrics or {})).items()}
    with _lock:
        for session in span.sessions:
            session.root.add(path, numbers | {TIME: elapsed_ns - span.children_ns, "count": 1})


@contextlib.contextmanager
def scope(name: str, metrics: dict[str, Any] | None = None) -> Iterator[None]:
    """A named span, as a `with` block or a decorator. Its metrics are numbers, such as "flops" and "bytes"."""
    enter_scope(name, metrics=metrics)
    try:
        yield
    finally:
        exit_scope(name)


def enter_state(name: str) -> None:
    """Until `exit_state`, each launch is listed under this name, inside whatever scopes are open."""
    _open.state = name


def exit_state() -> None:
    _open.state = None


@contextlib.contextmanager
def state(name: str) -> Iterator[None]:
    enter_state(name)
    try:
        yield
    finally:
        exit_state()


def _launching(kernel: Any, grid: hooks.Grid, arguments: tuple[Any, ...]) -> Callable[[], None]:
    metadata = hooks.LaunchMetadata(kernel, grid, arguments)
    facts = metadata.get() if any(session.reads_metadata for session in _active()) else metadata.data
    metrics = {key: facts[key] for key in facts if key.startswith(("flops", "bytes"))}
    with contextlib.ExitStack() as scopes:
        if _open.state:
            scopes.enter_context(scope(_open.state))
        scopes.enter_context(scope(facts["name"], metrics))
        return scopes.pop_all().close


def _chosen(session: int | None) -> list[int]:
    if session is not None and session not in _sessions:
        raise ValueError(f"there is no profiling session {session}")
    return list(_sessions) if session is None else [session]


def _switch(session: int | None, is_active: bool) -> None:
    for number in _chosen(session):
        _sessions[number].is_active = is_active
    hooks.set_observing(_launching, bool(_active()))


def activate(session: int | None = None) -> None:
    _switch(session, True)


def deactivate(session: int | None = None, flushing: bool = False) -> None:
    _switch(session, False)


def start(
    name: str | None = None,
    *,
    context: str | None = "shadow",
    data: str | None = "tree",
    backend: str | None = None,
    mode: Any = None,
    hook: Any = None,
) -> int:
    """Begins a session. With hook="triton", a kernel's `launch_metadata` gives its name, flops and bytes."""
    if (
        (context, data, mode) != ("shadow", "tree", None)
        or backend == "instrumentation"
        or hook not in (None, "triton")
    ):
        raise NotImplementedError(
            'the profiler is built for context="shadow", data="tree" and hook="triton", with no mode or instrumentation'
        )
    file = Path(f"{name or DEFAULT_PROFILE_NAME}.hatchet").absolute()
    number = next((number for number, session in _sessions.items() if session.file == file), next(_numbers))
    _sessions.setdefault(number, _Session(file, hook == "triton"))
    activate(number)
    return number


def finalize(session: int | None = None, output_format: str | None = "") -> None:
    """Ends one session or all, and writes the file of each."""
    if output_format and output_format != "hatchet":
        raise NotImplementedError(f"the profiler writes the format hatchet, not {output_format}")
    deactivate(session)
    for number in _chosen(session):
        _sessions[number].file.write_text(json.dumps([_sessions[number].root.as_json("ROOT"), {}], indent=1))
        del _sessions[number]


def profile(func: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Profiles each call of a function. The file is written by `finalize`, or at exit."""
    if func is None:
        return functools.partial(profile, **settings)

    @functools.wraps(func)
    def profiled(*args: Any, **kwargs: Any) -> Any:
        session = start(**settings)
        try:
            return func(*args, **kwargs)
        finally:
            deactivate(session)

    atexit.unregister(finalize)
    atexit.register(finalize)
    return profiled
