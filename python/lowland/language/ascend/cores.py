"""Cube and vector cores. Here one thread does the work of both, in the order of the source."""

import contextlib
import enum
from typing import Any

from lowland.language.debugging import check_at_run_time
from lowland.language.dtypes import int32, int64, pointer_type
from lowland.language.elementwise import where
from lowland.language.memory import atomic_add, atomic_load
from lowland.language.session import Handle, current
from lowland.language.shapes import arange, num_programs, zeros
from lowland.language.values import build, builtin, check_choice, emit, tensor

CORE = enum.Enum("CORE", "VECTOR CUBE CUBE_OR_VECTOR CUBE_AND_VECTOR")
MODE = enum.Enum("MODE", "SIMD SIMT MIX")
PIPE = enum.Enum("PIPE", "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_ALL PIPE_FIX")
SYNC_IN_VF = enum.Enum(
    "SYNC_IN_VF", "VV_ALL VST_VLD VLD_VST VST_VST VS_ALL VST_LD VLD_ST VST_ST SV_ALL ST_VLD LD_VST ST_VST"
)

_EVENTS = 16


@builtin
def scope(core_mode: str, **hints: Any) -> contextlib.AbstractContextManager[None]:
    check_choice("the core_mode", core_mode, "cube", "vector")
    return contextlib.nullcontext()


@builtin
def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None) -> None:
    """Only one hint changes a result: it makes the cast that gave this tensor saturate."""
    if (hint_name, hint_val) == ("overflow_mode", "saturate") and isinstance(ptr, tensor) and ptr.cast_from is not None:
        source, stretch = ptr.cast_from
        if stretch != current().stretch:
            raise NotImplementedError("put this hint right after its cast, or give the cast overflow_mode='saturate'")
        vars(ptr).update(vars(source.to(ptr.dtype, overflow_mode="saturate")))


@builtin
def multibuffer(src: Any, size: int) -> None:
    if size != 2:
        raise ValueError(f"multibuffer takes a size of 2, not {size}")


@builtin
def debug_barrier(sync_mode: Any = None) -> None:
    emit("barrier")


def _run_on_each_vector_core() -> tensor:
    current().open_regions += 1
    return tensor(emit("for", 0, sub_vec_num(), 1).handle).to(int64)


@builtin
def sub_vec_id() -> tensor:
    """A kernel that asks runs twice in each program, with 0 and then with 1."""
    return current().from_prologue(_run_on_each_vector_core)


@builtin
def sub_vec_num() -> int:
    return 2


def _event_counters() -> Handle:
    start = zeros((2 * _EVENTS,), int32)
    counters = emit("var", start)
    emit("set", counters, start)
    return counters


def _check_event(event_id: Any) -> None:
    if isinstance(event_id, int) and not 0 <= event_id < _EVENTS:
        raise ValueError(f"event_id is {event_id}; expected 0 to {_EVENTS - 1}")


def _count_event(sender: str, receiver: str, event_id: Any, change: int) -> tensor:
    if {sender, receiver} != {"cube", "vector"}:
        raise ValueError(f"an event goes from cube to vector or back, not from {sender} to {receiver}")
    _check_event(event_id)
    counters = current().from_prologue(_event_counters)
    is_this_event = arange(0, 2 * _EVENTS) == event_id + _EVENTS * (sender == "cube")
    counts = build("get", counters) + where(is_this_event, change, 0)
    emit("set", counters, counts)
    emit("barrier")
    return counts


@builtin
def sync_block_set(
    sender: str, receiver: str, event_id: Any, sender_pipe: Any = None, receiver_pipe: Any = None
) -> None:
    _count_event(sender, receiver, event_id, 1)


@builtin
def sync_block_wait(
    sender: str, receiver: str, event_id: Any, sender_pipe: Any = None, receiver_pipe: Any = None
) -> None:
    check_at_run_time(
        _count_event(sender, receiver, event_id, -1) >= 0,
        "this event is not set yet: cube and vector code run in the order of the source, not side by side",
    )


def refuse_two_vector_cores(action: str) -> None:
    if _run_on_each_vector_core in current().prologue:
        raise NotImplementedError(f"the two vector cores of a program run one after the other, so they cannot {action}")


def arrival_counter() -> tensor:
    """One more parameter, after the kernel's own: a zero that each launch has to itself."""
    return build("param", pointer_type(int64), 1)


def _wait_for_all_programs() -> None:
    counter = current().from_prologue(arrival_counter)
    programs = (num_programs(0) * num_programs(1) * num_programs(2)).to(int64)
    all_arrived = (atomic_add(counter, 1) // programs + 1) * programs
    loop = emit("loop")
    emit("if", atomic_load(counter) >= all_arrived)
    emit("leave", loop)
    emit("end")
    emit("end")


@builtin
def sync_block_all(mode: str, event_id: int) -> None:
    check_choice("the mode", mode, "all", "all_cube", "all_vector", "all_sub_vector")
    _check_event(event_id)
    refuse_two_vector_cores("meet at a barrier")
    emit("barrier")
    if mode != "all_sub_vector":
        _wait_for_all_programs()
        emit("barrier")
