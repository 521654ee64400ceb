"""What a kernel's code depends on outside its arguments, so that a launch can tell when it has changed.

A name or an attribute that holds the same object costs a launch one look-up in C. A container is compared item by item.
A call of Python that can reach anything else is made again, and its result compared.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lowland._core.launcher import ABSENT
from lowland.jit.fingerprints import ATOMS, SEQUENCES, fingerprint
from lowland.language.constant import constexpr, plain
from lowland.language.limits import MOST_TRIPS, check_length
from lowland.language.loops import Bounds
from lowland.language.session import Session
from lowland.language.values import Bundle, tensor

_PURE_MODULES = ("builtins", "math", "cmath", "operator", "_operator", "itertools", "_functools")
_IMPURE_BUILTINS = (open, input, eval, exec, globals, __import__)
_NOT_FOLLOWED = sys.stdlib_module_names - {"os"} | {"torch", "numpy"}
_CONTAINERS: tuple[type[Any], ...] = (*SEQUENCES, set, frozenset, bytearray, Mapping)
# Python calls these without a call in the kernel's source.
_IMPLICIT = [
    f"__{name}__"
    for name in """bool len iter getitem contains index int float lt le gt ge neg invert add radd sub rsub mul rmul
    truediv rtruediv floordiv rfloordiv mod rmod pow rpow and rand or ror xor rxor lshift rlshift rshift rrshift
    format""".split()
]


class _Replay:
    """To the launcher, an object whose `holds` must stay True."""

    def __init__(self, work: Callable[[], Any], result: Any) -> None:
        self.work, self.expected = work, fingerprint(result)
        self.atoms = _atoms_of(result)

    @property
    def holds(self) -> bool:
        result = self.work()
        if (
            self.atoms
            and len(parts := _parts_of(result)) == len(self.atoms)
            and all(map(operator.is_, parts, self.atoms))
        ):
            return True
        return fingerprint(_listed(result)) == self.expected


def _parts_of(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    return (kind, *value, *value.values()) if kind is dict else (kind, *value) if kind is list else (value,)


def _atoms_of(value: Any) -> tuple[Any, ...]:
    """Its parts, if none can change. That it still has the very same ones is quick to see."""
    parts = _parts_of(value)
    return parts if all(isinstance(part, ATOMS) or part is dict or part is list for part in parts) else ()


def _listed(result: Any) -> Any:
    if not isinstance(result, Iterator):
        return result
    return check_length(tuple(itertools.islice(result, MOST_TRIPS + 1)))


def _replay(session: Session, key: Any, work: Callable[[], Any], result: Any) -> None:
    if key not in session.guards:
        session.guards[key] = _Replay(work, result), "holds", True


def is_ours(value: Any) -> bool:
    """Of a module, a class or a function."""
    name: Any = value.__module__ if isinstance(value, type) else None
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    return isinstance(name, str) and name.partition(".")[0] in ("lowland", "triton")


def watch_name(session: Session, function: Any, name: str) -> Any:
    """A global, a variable of an enclosing function, a builtin, or ABSENT."""
    code = function.__code__
    if name in code.co_freevars:
        cell = function.__closure__[code.co_freevars.index(name)]
        session.watch(cell, "cell_contents", cell.cell_contents)
        return cell.cell_contents
    value = function.__globals__.get(name, ABSENT)
    session.watch(function.__globals__, name, value)
    return getattr(builtins, name, ABSENT) if value is ABSENT else value


def watch_attribute(session: Session, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, ATOMS) or type(owner) is tuple or is_ours(owner):
        return
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)) and not isinstance(owner, types.ModuleType):
        # It is a new object each time. Its owner is watched where it is called.
        if getattr(type(owner), name, None) is getattr(value, "__func__", ABSENT):
            session.watch(type(owner), name, value.__func__)  # type: ignore[union-attr]
    elif not isinstance(owner, dict) and getattr(owner, name) is value:
        session.watch(owner, name, value)
    elif not isinstance(value, tensor):
        _replay(session, (id(owner), name), functools.partial(getattr, owner, name), value)


def _watch_whole(session: Session, value: Any) -> None:
    _replay(session, (id(value), ""), functools.partial(_itself, value), value)
    session.known[id(value)] = value


def guards_of(session: Session) -> tuple[tuple[object, str, object], ...]:
    """Once the kernel is traced. What its own Python has changed on the way does not make it stale."""
    for number, value in session.known.items():
        if session.guards.pop((number, ""), None):
            _replay(session, (number, ""), functools.partial(_itself, value), value)
    return tuple(session.guards.values())


def _itself(value: Any) -> Any:
    return value


def admitted(session: Session, value: Any) -> Any:
    """Takes a value from outside into the kernel."""
    _watch_inside(session, value)
    return plain(value)


def _watch_inside(session: Session, value: Any) -> None:
    if isinstance(value, (*ATOMS, tensor, type, types.ModuleType, types.FunctionType)) or id(value) in session.known:
        return
    if isinstance(value, constexpr):
        session.watch(vars(value), "value", value.value)
        _watch_inside(session, value.value)
    elif isinstance(value, tuple):
        for item in value:
            _watch_inside(session, item)
    elif isinstance(value, (*_CONTAINERS, Bundle)):
        _watch_whole(session, value)
    elif not is_ours(type(value)) and not isinstance(value, Iterator):
        kind = type(value)
        if hooks := [hook for name in _IMPLICIT if any(hook := vars(base).get(name) for base in kind.__mro__[:-1])]:
            _watch_whole(session, value)
            _Reach(session, can_replay=False).take_all(hooks)


@functools.lru_cache(maxsize=1024)
def _chains(code: types.CodeType) -> tuple[tuple[str, ...], ...]:
    """Each outer name that the code loads, with the attributes that it takes of it at once. An import is ("",)."""
    chains: list[list[str]] = []
    is_in_chain = False
    for instruction in dis.get_instructions(code):
        if is_in_chain and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            is_in_chain = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
            chains += [[instruction.argval]] if is_in_chain else [[""]] if instruction.opname == "IMPORT_NAME" else []
    inner = (chain for each in code.co_consts if isinstance(each, types.CodeType) for chain in _chains(each))
    return tuple(dict.fromkeys([*map(tuple, chains), *inner]))


class _Reach:
    """Watches what a call of Python can read. A call that builds part of the kernel cannot be replayed."""

    def __init__(self, session: Session, can_replay: bool) -> None:
        self.session, self.can_replay = session, can_replay
        self.needs_replay = False
        self.seen: set[Any] = set()

    def take_all(self, values: Any) -> None:
        for value in values:
            self.take(value)

    def take(self, value: Any) -> None:
        if isinstance(value, (*ATOMS, tensor, Bundle, Bounds)) or value is ABSENT:
            return
        if isinstance(value, constexpr):
            self.session.watch(vars(value), "value", value.value)
            self.take(value.value)
        elif isinstance(value, (tuple, frozenset)):
            self.take_all(value)
        elif isinstance(value, types.FunctionType):
            self._take_function(value)
        elif isinstance(value, types.MethodType):
            self._take_method(value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            self.take_all([value.func, *value.args, *value.keywords.values()])
        elif hasattr(type(value), "cache_key"):  # a helper's source is watched as it is traced
            self.take(value.fn if not hasattr(value, "walker") else None)
        elif isinstance(value, types.BuiltinFunctionType) and value.__module__ is None:  # a method, written in C
            self.take(value.__self__)
        elif isinstance(value, (type, types.BuiltinFunctionType)) and value.__module__ in _PURE_MODULES:
            self.needs_replay |= any(value is impure for impure in _IMPURE_BUILTINS)
        elif not is_ours(value) and id(value) not in self.session.known:
            self.needs_replay = True
            if not self.can_replay and not isinstance(value, (type, types.ModuleType, types.BuiltinFunctionType)):
                _watch_whole(self.session, value)

    def _take_method(self, function: Any, owner: Any) -> None:
        self.take_all([function, owner])
        if self.can_replay or is_ours(function) or (function, id(owner)) in self.seen:
            return
        self.seen.add((function, id(owner)))
        # What it reads through its first parameter may be the class's, which no copy of the owner shows.
        kind = owner if isinstance(owner, type) else type(owner)
        for name in getattr(getattr(function, "__code__", None), "co_names", ()):
            if hasattr(kind, name) and not name.startswith("__"):
                member = getattr(kind, name)
                watch_attribute(self.session, kind, name, member)
                if isinstance(code := getattr(member, "fget", member), types.FunctionType):
                    self._take_method(code, owner)
                else:
                    self.take(member)

    def _take_function(self, function: types.FunctionType) -> None:
        if function in self.seen:
            return
        self.seen.add(function)
        self.take(getattr(function, "__wrapped__", None))
        if is_ours(function):
            return
        if str(function.__globals__.get("__name__")).partition(".")[0] in _NOT_FOLLOWED:
            self.needs_replay = True
            return
        self.take_all([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
        code = function.__code__
        for name, *attributes in _chains(code):
            self.needs_replay |= not name
            if name and name not in code.co_cellvars:
                self.take(self._end_of_chain(function, name, attributes))

    def _end_of_chain(self, function: types.FunctionType, name: str, attributes: list[str]) -> Any:
        try:
            value = watch_name(self.session, function, name)
            for attribute in attributes:
                if self.can_replay and not isinstance(value, (types.ModuleType, type)):
                    break
                owner, value = value, getattr(value, attribute)
                watch_attribute(self.session, owner, attribute, value)
        except (AttributeError, ValueError):  # the call may not have come to it, or may have caught this
            self.needs_replay = True
            return None
        return value


def _is_language(callee: Any) -> bool:
    while isinstance(callee, (functools.partial, types.MethodType)):
        if isinstance(callee, types.MethodType) and not isinstance(callee.__self__, (*ATOMS, tensor, Bundle)):
            break
        callee = callee.func if isinstance(callee, functools.partial) else callee.__func__
    return hasattr(type(callee), "cache_key") or (is_ours(callee) and is_ours(getattr(callee, "__wrapped__", callee)))


def watched_call(session: Session, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls it. The kernel is stale once that would give something else."""
    arguments = (*args, *kwargs.values())
    if _is_language(callee):
        if functions := [each for each in arguments if isinstance(each, types.FunctionType)]:
            _Reach(session, can_replay=False).take_all(functions)
        return callee(*args, **kwargs)
    uses = session.uses
    result = callee(*args, **kwargs)
    is_used_up = any(isinstance(each, Iterator) for each in (*arguments, getattr(callee, "__self__", None)))
    reach = _Reach(session, can_replay=session.uses == uses and not is_used_up)
    older = len(session.guards)
    if isinstance(callee, type) and callee.__module__ not in _PURE_MODULES:
        makers = (getattr(callee, name, None) for name in ("__new__", "__init__", "__post_init__"))
        reach.take_all(maker for maker in makers if isinstance(maker, types.FunctionType))
    else:
        reach.take(callee)
    reach.take_all(arguments)
    if reach.needs_replay and reach.can_replay:
        while len(session.guards) > older:  # the replay sees all that these would
            session.guards.popitem()
        result = _listed(result)
        key = callee if isinstance(callee, types.MethodType) else id(callee), tuple(kwargs), *map(_key_of, arguments)
        _replay(session, key, functools.partial(callee, *args, **kwargs), result)
    if isinstance(result, (*_CONTAINERS, Iterator)):
        session.known[id(result)] = result
    return result


def _key_of(argument: Any) -> Any:
    return fingerprint(argument) if isinstance(argument, ATOMS) else id(argument)
