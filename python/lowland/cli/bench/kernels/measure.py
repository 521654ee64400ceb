"""Checks a case's result, then times it beside its peers."""

import ctypes
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from lowland.cli.bench.kernels.case import Case, Data
from lowland.cli.bench.kernels.turns import seconds_each, take_turn
from lowland.cli.bench.kernels.upstream import Upstream

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LAUNCHES = 2000


def keep_freed_memory() -> None:
    """Otherwise PyTorch pays for page faults on each fresh output, which a kernel's reused output does not."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def can_compile() -> bool:
    try:
        torch.compile(lambda x: x + 1)(torch.ones(4))
    except Exception as error:  # it needs a C++ compiler
        print(f"torch.compile is left out, because it failed: {error}".splitlines()[0], file=sys.stderr)
        return False
    return True


@dataclass
class Bench:
    data: Data
    rounds: int
    with_compile: bool
    upstream: Upstream | None

    def run(self, name: str, case: Case) -> dict[str, Any]:
        on_gpu = self.data.on_gpu
        first_call = seconds_each(case.launch, 1, on_gpu)
        case.check(name)

        # The peers get plain tensors, so that they are not charged for the npu device's forwarding.
        device = "cuda" if on_gpu else "cpu"
        inputs = [each.to(device) for each in case.inputs]
        work: dict[str, Callable[[], object]] = {"lowland": case.launch, "eager": partial(case.reference, *inputs)}
        if self.with_compile:
            work["compiled"] = partial(torch.compile(case.reference, dynamic=False), *inputs)
        if case.traffic_bytes:
            source, target = torch.ones(2, case.traffic_bytes // 8, device=device)
            work["copy"] = partial(target.copy_, source)
        turns = {contender: partial(take_turn, own, on_gpu) for contender, own in work.items()}
        if self.upstream:
            turns["upstream"] = partial(self.upstream.take_turn, name)

        # In turns, so that a noisy moment hits all of them.
        rounds = [{contender: turn() for contender, turn in turns.items()} for _ in range(self.rounds)]
        times = {contender: statistics.median(each[contender] for each in rounds) * 1e6 for contender in turns}
        peer = times.get("upstream") or min(times["eager"], times.get("compiled", times["eager"]))
        return {"first_call_ms": first_call * 1e3, "microseconds": times, "speedup": peer / times["lowland"]}

    def launch_microseconds(self, add: Any) -> float:
        x, out = torch.ones(2, 16, device=self.data.device)

        def launch() -> None:
            add[(1,)](x, x, out, 16, BLOCK=16)

        launch()
        return min(seconds_each(launch, _LAUNCHES, self.data.on_gpu) for _ in range(self.rounds)) * 1e6
