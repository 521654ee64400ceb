"""What a kernel says that lowland accepts and Triton-Ascend, or the chip, does not."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from lowland import language as tl
from lowland.check.chips import Chip
from lowland.check.explicit_buffers import ExplicitBuffers
from lowland.check.findings import ERROR, WARNING, Line, is_ours
from lowland.check.watch import Watch
from lowland.language import ascend, libdevice
from lowland.language.ascend import buffers
from lowland.settings import is_switched_on

_ASCEND_LIBDEVICE = frozenset(
    """abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh cyl_bessel_i0 div_rn div_rz erf erfinv exp exp2
    expm1 fast_dividef fast_expf fdiv finitef flip float_as_int floor fma fmod gamma hypot ilogb isfinited isinf isnan
    ldexp lgamma log log10 log1p log2 nearbyint nextafter pow reciprocal relu rint round rsqrt signbit sin sinh sqrt
    sqrt_rn tan tanh trunc umulhi""".split()
)
_SIMT_ONLY = "simt"


class Reader:
    """Is shown each node and each call as the kernel is traced, so it sees only the code that is compiled."""

    def __init__(self, watch: Watch, chip: Chip, kernel: str) -> None:
        self.watch, self.chip, self.kernel = watch, chip, kernel
        self.found: dict[tuple[str, Any], tuple[Line, str, str]] = {}
        self.buffers, self.uses_cube = ExplicitBuffers(chip), False

    def report(self, is_simt: bool) -> None:
        for (kind, subject), (place, message, severity) in self.found.items():
            if is_simt or subject != _SIMT_ONLY:
                self.watch.report(kind, place, message, severity=severity, kernel=self.kernel, subject=subject)

    def _note(self, walker: Any, node: Any, kind: str, subject: Any, message: str, severity: str = ERROR) -> None:
        source = walker.source
        if not is_ours(source.filename):
            place = Line(source.filename, source.line_of(node))
            self.found.setdefault((kind, subject), (place, message, severity))

    def visited(self, walker: Any, node: ast.AST) -> None:
        if isinstance(node, (ast.Break, ast.Continue)):
            word = type(node).__name__.lower()
            self._note(walker, node, "unsupported-syntax", word, f"Triton has no `{word}`")
        elif isinstance(node, ast.Return) and walker.is_in_run_time_loop:
            self._note(walker, node, "unsupported-syntax", "return", "Triton takes no `return` inside a loop")
        elif isinstance(node, ast.Name) and node.id not in walker.scope and _is_bare_global(walker.function, node.id):
            message = f"Triton reads only globals that are made with tl.constexpr(), and {node.id} is not"
            self._note(walker, node, "unsupported-syntax", node.id, message)

    def called(
        self, walker: Any, node: ast.Call, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        if isinstance(callee, functools.partial):
            callee, args = callee.func, (*callee.args, *args)
        if not getattr(callee, "__module__", "").startswith("lowland.language"):
            return
        for dtype in () if self.chip.is_950 else _dtypes_in((*args, *kwargs.values(), result)):
            if dtype.is_fp64() or dtype.is_fp8():
                self._note(walker, node, "unsupported-dtype", str(dtype), f"{self.chip.name} has no {dtype}")
            elif dtype.is_int_unsigned() and not dtype.is_bool() and callee in (tl.load, tl.store):
                message = f"{self.chip.name} has no {dtype} by its documentation, though some operations take it"
                self._note(walker, node, "unsupported-dtype", str(dtype), message, WARNING)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if libdevice.FUNCTIONS.get(name) is callee and name not in _ASCEND_LIBDEVICE and not hasattr(tl, name):
            self._note(walker, node, "unsupported-operation", name, f"Ascend's libdevice has no {name}")
        self.uses_cube |= callee in (tl.dot, tl.dot_scaled, ascend.dot)
        if callee in (ascend.copy, ascend.copy_from_ub_to_l1, ascend.fixpipe) and not self.chip.is_950:
            self._note(walker, node, "unsupported-operation", name, f"`{name}` needs an Ascend950")
        if callee in (buffers.alloc, buffers.to_buffer) and not any(
            result is each for each in (*args, *kwargs.values())
        ):
            for memory, message in self.buffers.add(node, result):
                self._note(walker, node, "buffer-overflow", memory, message, WARNING)
        if callee is tl.inline_asm_elementwise:
            self._note(walker, node, "unsupported-operation", "ptx", "Ascend cannot run PTX")
        if callee is tl.arange and result.numel & (result.numel - 1):
            message = f"in SIMT-only mode the length of `arange` must be a power of two, not {result.numel}"
            self._note(walker, node, "unsupported-operation", _SIMT_ONLY, message)
        if callee in (tl.dot, tl.dot_scaled, tl.gather, tl.sort):
            given = inspect.signature(callee).bind(*args, **kwargs)
            given.apply_defaults()
            for message in self._objections(callee, *given.args):
                self._note(walker, node, "unsupported-operation", message, message)

    def _objections(self, callee: Any, first: Any, *rest: Any) -> Iterator[str]:
        dtype, halves = first.dtype, (tl.float16, tl.bfloat16)
        has_fp8 = self.chip.is_950 and dtype.is_fp8()
        if callee is tl.dot:
            if dtype not in (*halves, tl.float32, tl.int8) and not has_fp8:
                yield f"`dot` on {self.chip.name} does not take {dtype}"
            if rest[3]:
                yield 'Triton-Ascend refuses allow_tf32=True; use input_precision="hf32"'
        elif callee is tl.dot_scaled:
            if dtype not in halves and not has_fp8 and not (self.chip.is_950 and dtype is tl.uint8):
                yield f"`dot_scaled` on {self.chip.name} does not take {dtype}"
        elif callee is tl.gather:
            if not dtype.is_floating() and dtype is not tl.int8:
                yield f"Ascend's `gather` takes floats and int8, not {dtype}"
        elif rest[0] not in (None, -1, len(first.shape) - 1):
            yield "Ascend's `sort` works only along the last axis"


def _dtypes_in(values: tuple[Any, ...]) -> Iterator[tl.dtype]:
    for value in values:
        if isinstance(value, tl.tensor) and not value.dtype.is_ptr():
            yield value.dtype
        elif isinstance(value, tl.tensor) and value is values[0] and values[-1] is None:  # what a store converts to
            yield value.dtype.element_ty


def _annotations(namespace: dict[str, Any]) -> dict[str, Any]:
    """A module's, which from Python 3.14 on are worked out only when they are asked for."""
    if sys.version_info >= (3, 14) and (annotate := namespace.get("__annotate__")):
        import annotationlib

        return annotationlib.call_annotate_function(annotate, annotationlib.Format.STRING)
    return namespace.get("__annotations__", {})


def _is_bare_global(function: Any, name: str) -> bool:
    """Triton-Ascend 3.2 also takes a global that is annotated as a constexpr."""
    if is_switched_on("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"):
        return False
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    value = cells[name].cell_contents if name in cells else function.__globals__.get(name)
    annotation = _annotations(function.__globals__).get(name)
    return isinstance(value, (int, float, str, list, dict, set)) and "constexpr" not in str(annotation)
