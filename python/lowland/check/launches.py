"""Compiles kernels with their checks, and carries out their launches."""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any

from lowland._core import check as core
from lowland._core import launcher
from lowland.check import watch
from lowland.check.card import Card
from lowland.check.faults import Argument, Fault, report_fault
from lowland.check.findings import WARNING, Line, definition_of, line_of
from lowland.check.fit import Fit
from lowland.check.memory import Allocations
from lowland.check.tuning import try_each
from lowland.check.watch import Settings, Watch
from lowland.jit import barriers, hooks
from lowland.jit.compiled import CompiledKernel, Target
from lowland.jit.dialect_choice import asks_for_ascend
from lowland.jit.extents import EVERYWHERE, Reach, Span, reach_of
from lowland.jit.function import JITFunction
from lowland.jit.options import Options
from lowland.jit.places import Place
from lowland.jit.slots import tensors_by_slot


class CheckedKernel(CompiledKernel):
    def __init__(
        self, function: JITFunction[Any], descriptions: tuple[Any, ...], options: Options, target: Target
    ) -> None:
        assert watch.current
        self.watch = watch.current
        self.fit = Fit(self.watch, function, descriptions, options, target) if self.watch.chip else None
        if self.watch.chip or (target.npu and asks_for_ascend(function.__globals__)):
            self._recorder = Card(self.watch, function.__name__)
        self.plan: core.Plan | None = None
        self._written_ir = ""
        self._has_run = self._has_been_wild = False
        super().__init__(function, descriptions, options, target)

    def _generate(self) -> None:
        settings, chip = self.watch.settings, self.watch.chip
        if not self._written_ir:
            self._written_ir = self._builder.text()
            checks = core.RACES * settings.races | core.NON_FINITE * settings.nan | core.WIDE_REMAINDERS * bool(chip)
            self.plan = None if self.target.cuda_arch else core.instrument(self._builder, checks)
        super()._generate()
        self.asm["ttir"] = self._written_ir

    def line_of(self, site: int) -> Line:
        return line_of(self._sites[site] if site < len(self._sites) else None, self.function)

    def launch(
        self, grid: tuple[int, int, int], values: tuple[Any, ...], options: dict[str, Any], words: bytes, place: Place
    ) -> None:
        tensors, name = tensors_by_slot(self.slots, values), self.function.__name__
        if self.fit:
            self.fit.check_launch(
                grid, options, [(slot.name, each) for slot, each in zip(self.slots, tensors, strict=True)]
            )
            if self._has_barrier:
                self.fit.check_barrier(grid)
        if not self.plan:
            self._warn_unchecked("it ran unchecked, since only kernels on the CPU are checked; give it npu tensors")
            (self._launch_with_counter if self._has_barrier else self._launch)(grid, words, place)
            return
        if not self._has_run:
            self._has_run = True
            self.watch.note_kernel(name=name, **definition_of(self.function)._asdict())
        reaches = [None if each is None else reach_of(each) for each in tensors]
        allocations = Allocations((reach.storage for reach in reaches if reach), not self._has_been_wild)
        addresses = struct.unpack(f"{len(self.slots)}Q", words)
        for index, slot in enumerate(self.slots):
            if slot.is_pointer and not reaches[index]:
                reaches[index] = self._reach_of_address(slot.name, addresses[index])
        if self._has_barrier:
            counter = barriers.new_counter(grid, place, self.definition)
            words += struct.pack("Q", counter.address)
            reaches.append(Reach(span := Span(counter.address, 8), span))
        faults: list[Any] = []
        try:
            self.plan.run(
                tuple(reaches),
                math.prod(grid),
                allocations,
                lambda header: self._launch(grid, words + struct.pack("Q", header), place),
                faults,
            )
        finally:
            for fault in sorted(map(Fault._make, faults), key=lambda fault: (fault.site, fault.kind)):
                self._has_been_wild |= fault.kind == "wild-pointer"
                arguments = list(map(Argument, (slot.name for slot in self.slots), addresses, reaches))
                report_fault(self.watch, name, fault, self.line_of, grid, arguments)

    def _reach_of_address(self, name: str, address: int) -> Reach:
        span = Allocations((), is_thorough=False).around(address) if address else Span(0, 0)
        if span is None:
            self._warn_unchecked(f"{name} gives no size and is in no known tensor, so its bounds are not checked", name)
        return EVERYWHERE if span is None else Reach(span, span)

    def _warn_unchecked(self, message: str, subject: str | None = None) -> None:
        place, name = definition_of(self.function), self.function.__name__
        self.watch.report("unchecked", place, message, severity=WARNING, kernel=name, subject=subject)


_numbers = itertools.count(1)


def install() -> None:
    """Has every launch from now on follow `watch.current`."""
    JITFunction.kernel_type = CheckedKernel if watch.current else CompiledKernel
    hooks.rank_configs = try_each if watch.current else None
    launcher.set_checker(CheckedKernel.launch, next(_numbers) if watch.current else 0)


@contextlib.contextmanager
def checking(settings: Settings) -> Iterator[Watch]:
    """For tests and benchmarks: checks the launches inside, and keeps their findings."""
    outer = watch.current
    watch.current = Watch(settings)
    install()
    try:
        yield watch.current
    finally:
        watch.current = outer
        install()


install()
