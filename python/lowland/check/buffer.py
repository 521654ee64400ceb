"""The estimate of a kernel's use of the unified buffer, and the block sizes that would bring it within bounds."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lowland._core import check as core
from lowland._core import launcher
from lowland.check.chips import Chip
from lowland.check.findings import WARNING, definition_of, line_of
from lowland.check.watch import Watch
from lowland.jit.compiled import Target
from lowland.jit.errors import CompilationError
from lowland.jit.function import JITFunction
from lowland.jit.options import Options
from lowland.jit.tracing.kernel import trace
from lowland.language.constant import plain
from lowland.language.dtypes import BY_CODE
from lowland.language.session import Restart, Session, Witness

_TILES_PRINTED = 8


class _Peak(NamedTuple):
    bytes: int
    site: int
    tiles: list[tuple[int, int, tuple[int, ...], int, int]]


class _TooLong(Restart):
    pass


class _Budget:
    """Ends a trace that has grown too long, as an unrolled loop does when its block shrinks."""

    def __init__(self, calls: int) -> None:
        self.calls = calls

    def visited(self, walker: Any, node: Any) -> None:
        if self.calls < 0:
            raise _TooLong

    def called(self, *_: Any) -> None:
        self.calls -= 1


def _kib(count: int) -> str:
    return f"{count / 1024:.1f}".removesuffix(".0") + " KiB"


class Buffer:
    def __init__(
        self,
        watch: Watch,
        chip: Chip,
        function: JITFunction[Any],
        descriptions: tuple[Any, ...],
        options: Options,
        target: Target,
    ) -> None:
        self.watch, self.chip, self.function = watch, chip, function
        self.descriptions, self.debug, self.target = descriptions, options.debug, target
        self.num_warps = options.num_warps or 32
        self._peaks: dict[bool, _Peak] = {}
        self._reported: set[bool] = set()
        self._sites: list[Any] = []
        self._most_calls = self._unless_unrolled = 0

    def _traced(self, changes: dict[int, int], witness: Witness) -> Session:
        """The kernel again, with other values for some of its constant parameters."""
        descriptions = tuple(
            (launcher.CONSTANT, changes[index]) if index in changes else each
            for index, each in enumerate(self.descriptions)
        )
        session = Session("estimate", self.target.dialect_of(self.function), self.debug, self.num_warps, witness)
        with session.entered(), warnings.catch_warnings(action="ignore"):
            trace(session, self.function, descriptions, bool(self.target.cuda_arch))
        return session

    def _estimate(self, session: Session, multibuffers: bool) -> _Peak:
        return _Peak(*core.estimate_buffer(session.builder, multibuffers, self.chip.is_950))

    def read(self, witness: Witness) -> None:
        session = self._traced({}, witness)
        self._sites = [None, *session.sites]
        if self.chip.is_950:
            self._unless_unrolled = core.estimate_buffer(session.builder, False, False)[0]
        self._most_calls = 1000 + 2 * session.builder.mark()
        self._peaks = {multibuffers: self._estimate(session, multibuffers) for multibuffers in (False, True)}

    def overflows(self, multibuffers: bool) -> bool:
        return self._peaks[multibuffers].bytes > self.chip.buffer_bytes

    def _peak_with(self, changes: dict[int, int], multibuffers: bool) -> _Peak | None:
        try:
            return self._estimate(self._traced(changes, _Budget(self._most_calls)), multibuffers)
        except (CompilationError, _TooLong):
            return None

    def _fits_with(self, changes: dict[int, int], multibuffers: bool) -> bool:
        peak = self._peak_with(changes, multibuffers)
        return peak is not None and peak.bytes <= self.chip.buffer_bytes

    def _block_sizes(self, multibuffers: bool) -> dict[int, int]:
        """By parameter. One that changes no tile's shape is the size of the problem, not of a block."""
        sizes, shapes = {}, {tile[2] for tile in self._peaks[multibuffers].tiles}
        for index, (kind, value, *_) in enumerate(self.descriptions):
            if kind == launcher.CONSTANT and type(size := plain(value)) is int and size > 1:
                halved = self._peak_with({index: size // 2}, multibuffers)
                if halved is None or {tile[2] for tile in halved.tiles} - shapes:
                    sizes[index] = size
        return sizes

    def _remedies(self, multibuffers: bool) -> Iterator[dict[str, int]]:
        """The largest value of each parameter that is enough by itself; failing that, all of them halved together."""
        sizes, names, found = self._block_sizes(multibuffers), self.function.arg_names, False
        for index, size in sizes.items():
            if largest := _largest(size, lambda value, index=index: self._fits_with({index: value}, multibuffers)):  # type: ignore[misc]
                found = True
                yield {names[index]: largest}
        for shift in range(1, 0 if found else 21):
            halved = {index: max(size >> shift, 1) for index, size in sizes.items()}
            if halved and self._fits_with(halved, multibuffers):
                yield {names[index]: size for index, size in halved.items()}
                return

    def report(self, multibuffers: bool) -> None:
        if multibuffers in self._reported:
            return
        self._reported.add(multibuffers)
        peak, limit, name = self._peaks[multibuffers], self.chip.buffer_bytes, self.function.__name__
        definition = definition_of(self.function)
        self.watch.note_kernel(name=name, **definition._asdict(), estimated_buffer_bytes=peak.bytes)
        if peak.bytes <= limit or ("buffer-overflow", *definition, name, None) in self.watch.findings:
            return
        tiles = [
            {
                **line_of(self._sites[site], self.function)._asdict(),
                "dtype": str(BY_CODE[dtype]),
                "shape": list(shape),
                "bytes": size,
                "copies": copies,
            }
            for site, dtype, shape, size, copies in sorted(peak.tiles, key=lambda tile: -tile[3] * tile[4])
        ]
        place = line_of(self._sites[peak.site], self.function)
        notes = [f"live at {place}:"]
        for tile in tiles[:_TILES_PRINTED]:
            times = f"{tile['copies']} x " if tile["copies"] > 1 else ""
            notes.append(f"  {times}{_kib(tile['bytes'])}  {tile['dtype']}{tile['shape']} from line {tile['line']}")
        notes += [f"  and {len(tiles) - _TILES_PRINTED} more"] if tiles[_TILES_PRINTED:] else []
        remedies = list(self._remedies(multibuffers))
        spelled = [", ".join(f"{key}={value}" for key, value in each.items()) for each in remedies]
        spelled += ["multibuffer=False"] if multibuffers and not self.overflows(False) else []
        notes += [f"the largest that would fit: {'; or '.join(spelled)}"] if spelled else []
        if 0 < self._unless_unrolled <= limit < self._peaks[False].bytes:
            notes.append("each trip of an unrolled loop keeps its tile: use `range` for `tl.static_range`")
        self.watch.report(
            "buffer-overflow",
            definition,
            f"its tiles need an estimated {_kib(peak.bytes)} ({8 * peak.bytes} bits), "
            f"and the unified buffer of {self.chip.name} holds {_kib(limit)}",
            severity=WARNING,
            kernel=name,
            notes=notes,
            estimated_bytes=peak.bytes,
            limit_bytes=limit,
            multibuffer=multibuffers,
            peak_at=place._asdict(),
            tiles=tiles,
            would_fit=remedies,
        )


def _largest(size: int, fits: Callable[[int], bool]) -> int | None:
    """Below `size`, which does not fit. A power of two is found first, since some kernels take nothing else."""
    low = next((1 << bits for bits in reversed(range((size - 1).bit_length())) if fits(1 << bits)), None)
    high = min(size, 2 * low) if low else 0
    while low and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
