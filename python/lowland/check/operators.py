"""Ascend's limits on operators and collectives, which lowland's own do not have.

Each rule is named after a function that carries `has_ascend_limits`, is given that call's arguments by name and its
result, and yields what Ascend would refuse. Limits that one line can state are in lowland.check.limits.
"""

import contextvars
import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from lowland.check.chips import Chip
from lowland.check.findings import calling_line
from lowland.check.limits import LIMITS, note_on
from lowland.check.watch import Watch
from lowland.device.tensors import dtype_name
from lowland.group_names import find_backend

Objections = Iterator[str]


def _ranks(count: int, allowed: tuple[int, ...]) -> Objections:
    if count not in allowed:
        yield f"the group has {count} ranks; Ascend takes {', '.join(map(str, allowed[:-1]))} or {allowed[-1]}"


def _quantised_sum(chip: Chip, x: Tensor, world_size: int, output_dtype: Any, **_: Any) -> Objections:
    if not chip.is_950:
        yield f"it exists only on Ascend950, not on {chip.name}"
    yield from _ranks(world_size, (2, 4, 8))
    if x.dim() not in (2, 3) or not x.numel():
        yield f"x has shape {list(x.shape)}; Ascend takes two or three axes, none empty"
    if x.shape[-1] % 128 or not 1024 <= x.shape[-1] <= 8192:
        yield f"the last axis of x is {x.shape[-1]} long; Ascend takes a multiple of 128 from 1024 to 8192"
    if x.shape[:-1].numel() % world_size:
        yield f"the {x.shape[:-1].numel()} rows of x do not divide among {world_size} ranks"
    if output_dtype == 0:
        yield "output_dtype=0 is uint8 on Ascend, which refuses it; pass torch.float32"


def _product_dtype(x1: Tensor) -> Objections:
    if x1.dtype == torch.float32:
        yield "x1 is float32; Ascend takes float16, bfloat16 or quantised operands"


def _product_and_all_reduce(chip: Chip, x1: Tensor, hcom: str, **_: Any) -> Objections:
    yield from _ranks(find_backend(hcom).size(), (1, 2, 4, 8))
    yield from _product_dtype(x1)


def _product_and_rows(
    chip: Chip, x1: Tensor, world_size: int, bias: Tensor | None, comm_mode: str | None, **_: Any
) -> Objections:
    yield from _ranks(world_size, (2, 4, 8) if chip.family == "A2" else (2, 4, 8, 16, 32))
    yield from _product_dtype(x1)
    if not 256 <= x1.shape[1] < 65535:
        yield f"k is {x1.shape[1]}; Ascend takes 256 to 65534"
    if bias is not None and bias.any():
        yield "the bias is not zero; Ascend takes only zeros"
    if x1.dtype == torch.int8 and comm_mode != "aiv":
        yield "int8 operands need comm_mode='aiv' on Ascend"


def _reduction(chip: Chip, tensor: Tensor, result: Any, **_: Any) -> Objections:
    if result.name in ("BAND", "BOR", "BXOR"):
        yield f"Ascend has no ReduceOp.{result.name}"
    name = dtype_name(tensor.dtype.to_real())
    if name.startswith(("float8", "uint16", "uint32")) or (name in ("float64", "uint64") and not chip.is_950):
        yield f"{chip.name} cannot reduce {name}"


def _tensors(chip: Chip, tensors: tuple[Tensor, ...], **_: Any) -> Objections:
    if any(tensor.is_cpu for tensor in tensors):
        yield "a tensor is on the CPU; Ascend takes only npu tensors"


_RULES: dict[str, tuple[str | None, Callable[..., Objections]]] = {
    "npu_quant_all_reduce": (None, _quantised_sum),
    "npu_quant_reduce_scatter": (None, _quantised_sum),
    "npu_mm_all_reduce_base": (None, _product_and_all_reduce),
    "npu_all_gather_base_mm": (None, _product_and_rows),
    "npu_mm_reduce_scatter_base": (None, _product_and_rows),
    "_reduction": ("hccl", _reduction),
    "_tensors": ("hccl", _tensors),
}


_LIMITS_OF = {
    name: [each for each in LIMITS if name in each.operators.split()]
    for limit in LIMITS
    for name in limit.operators.split()
}
_is_inside = contextvars.ContextVar("is_inside", default=False)


def _check_call(watch: Watch, name: str, given: dict[str, Any], result: Any) -> None:
    assert watch.chip
    if name in _RULES:
        label, rule = _RULES[name]
        label = label or name
        for objection in rule(watch.chip, **given, result=result):
            subject = "".join(letter for letter in objection if not letter.isdigit())  # one finding for all sizes
            watch.report("operator-limit", calling_line(), f"{label}: {objection}", subject=subject, operator=label)
    for limit in _LIMITS_OF.get(name, ()):
        if watch.chip.family in limit.families and not limit.holds(SimpleNamespace(**given)):
            message, notes = f"{name}: {limit.says}", [note_on(limit.source_for(name))]
            details = {"severity": limit.severity, "subject": message, "notes": notes, "operator": name}
            watch.report("operator-limit", calling_line(), message, **details)  # type: ignore[arg-type]


def checked_call(watch: Watch, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Only the program's own call counts, and not those that lowland makes to carry it out."""
    if torch.compiler.is_compiling() or _is_inside.get():
        return function(*args, **kwargs)
    token = _is_inside.set(True)
    try:
        result = function(*args, **kwargs)
        name = function.__qualname__ if function.__qualname__ in _LIMITS_OF else function.__name__
        if name in _RULES or name in _LIMITS_OF:
            signature = inspect.signature(function)  # which lacks the keywords that are not built
            given = signature.bind(*args, **{key: kwargs[key] for key in kwargs.keys() & signature.parameters.keys()})
            given.apply_defaults()
            _check_call(watch, name, given.arguments, result)
    finally:
        _is_inside.reset(token)
    return result
