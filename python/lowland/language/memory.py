"""Loads, stores and atomics."""

from collections.abc import Callable
from typing import Any

from lowland.language.blocks import block_pointer
from lowland.language.dtypes import get_int_dtype, int1, pointer_type
from lowland.language.reductions import reduce_or
from lowland.language.shapes import full
from lowland.language.values import build, builtin, check_choice, emit, method, tensor, to_tensor, writable


def _check_eviction(eviction_policy: str) -> None:
    check_choice("the eviction policy", eviction_policy, "evict_first", "evict_last", "evict_normal")


def _check_ordering(sem: str | None, scope: str | None) -> None:
    """Programs match on how these messages start, so that is Triton's."""
    if sem and sem not in ("acquire", "release", "acq_rel", "relaxed"):
        raise ValueError(f"Memory semantic {sem} not supported; expected acquire, release, acq_rel or relaxed")
    if scope and scope not in ("gpu", "cta", "sys"):
        raise ValueError(f"Memory semantic {scope} not supported as a scope; expected gpu, cta or sys")


@method
@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    care_padding: bool = True,
) -> tensor:
    """A masked-off lane touches no memory, and gives `other`, or 0."""
    check_choice("the cache modifier", cache_modifier, ".ca", ".cg", ".cs", ".cv")
    _check_eviction(eviction_policy)
    if isinstance(pointer, block_pointer):
        if mask is not None or other is not None:
            raise ValueError(
                "`mask` and `other` arguments cannot be specified for block pointers: use `boundary_check`"
            )
        other = pointer.padding(padding_option)
        pointer, mask = pointer.lanes(boundary_check)
    elif boundary_check or padding_option:
        raise ValueError("`boundary_check` and `padding_option` are for block pointers: use `mask` and `other`")
    return build("load_volatile" if volatile else "load", pointer, mask, other)


@method
@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    check_choice("the cache modifier", cache_modifier, ".wb", ".cg", ".cs", ".wt")
    _check_eviction(eviction_policy)
    if isinstance(pointer, block_pointer):
        if mask is not None:
            raise ValueError("a `mask` cannot be specified for block pointers: use `boundary_check`")
        pointer, mask = pointer.lanes(boundary_check)
    elif boundary_check:
        raise ValueError("`boundary_check` is for block pointers: use `mask`")
    emit("store", writable(pointer), mask, to_tensor(value))


def _atomic_function(kind: str) -> Callable[..., tensor]:
    def apply(pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> tensor:
        """Gives what the memory held before. Every `sem` but "relaxed" gets the strongest ordering."""
        _check_ordering(sem, scope)
        operation = "atomic_system" if scope == "sys" else "atomic_relaxed" if sem == "relaxed" else "atomic"
        return build(operation, kind, writable(pointer), mask, val)

    apply.__name__ = apply.__qualname__ = "atomic_" + kind
    return method(builtin(apply))


atomic_add, atomic_max, atomic_min, atomic_xchg = map(_atomic_function, ["add", "max", "min", "xchg"])
atomic_and, atomic_or, atomic_xor = map(_atomic_function, ["and", "or", "xor"])


@method
@builtin
def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None) -> tensor:
    _check_ordering(sem, scope)
    return build("cas", writable(pointer), cmp, val)


def _check_one_way(name: str, sem: str | None, strongest: str) -> None:
    if sem and sem not in (strongest, "relaxed"):
        raise ValueError(f"{name} only supports {strongest} and relaxed semantics")


@method
@builtin
def atomic_load(pointer: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """An atomic that sets no bit, so it is ordered with the others on every device."""
    _check_one_way("atomic_load", sem, "acquire")
    if not isinstance(pointer, tensor) or not pointer.dtype.is_ptr():
        raise ValueError(f"atomic_load needs a pointer, but got {pointer!r}")
    element = pointer.dtype.element_ty
    words = writable(pointer).to(pointer_type(get_int_dtype(element.primitive_bitwidth, signed=False)))
    return atomic_or(words, 0, mask, sem, scope).to(element, bitcast=True)


@method
@builtin
def atomic_store(pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> None:
    _check_one_way("atomic_store", sem, "release")
    atomic_xchg(pointer, val, mask, sem, scope)


@method
@builtin
def atomic_poll(
    pointer: Any, expected_value: Any, sem: str | None = None, scope: str | None = None, timeout_ns: Any = None
) -> tensor:
    """Waits until each element has been seen to hold the value. With a timeout of 0 it looks once."""
    _check_one_way("atomic_poll", sem, "acquire")
    if timeout_ns is not None and (isinstance(timeout_ns, tensor) or timeout_ns != 0):
        raise NotImplementedError("a kernel has no clock here, so atomic_poll's timeout_ns can only be None or 0")

    def look(mask: Any) -> tensor:
        seen = atomic_load(pointer, mask, sem, scope)
        if not seen.dtype.is_int():
            raise ValueError(f"atomic_poll only supports integer elements, not {seen.dtype}")
        return seen == to_tensor(expected_value).to(seen.dtype)

    if timeout_ns is not None:
        return look(None)
    everywhere = full(to_tensor(pointer).shape, True, int1)
    waiting = emit("var", everywhere)
    loop = emit("loop")
    before = build("get", waiting)
    after = before & ~look(before)
    emit("set", waiting, after)
    emit("if", ~reduce_or(after))
    emit("leave", loop)
    emit("end")
    emit("end")
    return everywhere


@builtin
def debug_barrier() -> None:
    emit("barrier")
