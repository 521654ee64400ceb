"""Checks a case's result, then times it beside its peers."""

import ctypes
import statistics
import sys
import time
from typing import Any

import torch

from lowland.cli.bench.kernels import programs
from lowland.cli.bench.kernels.cases import Case
from lowland.jit.arguments import place_of
from lowland.jit.host.timing import Work, describe_hardware

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SPIN_DOWN_SECONDS = 0.03
_LAUNCHES = 2000


class WrongResult(Exception):
    pass


def keep_freed_memory() -> None:
    """Otherwise PyTorch pays for page faults on each fresh output, which a kernel's reused output does not."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _can_compile(device: str) -> bool:
    try:
        torch.compile(lambda x: x + 1)(torch.ones(4, device=device))
    except Exception as error:  # it needs a C++ compiler, or on a GPU the upstream triton
        print(f"torch.compile is left out, because it failed: {error}".splitlines()[0], file=sys.stderr)
        return False
    return True


def check(name: str, case: Case) -> None:
    expected = case.reference(*(each.float() if each.is_floating_point() else each for each in case.inputs))
    tolerance = max(1e-4, 2 * torch.finfo(case.output.dtype).eps)
    typical = expected.abs().mean().item()
    wrong = ~torch.isclose(case.output.float(), expected, rtol=tolerance, atol=tolerance * typical)
    if wrong.any():
        raise WrongResult(f"{name} is wrong in {int(wrong.sum())} of {wrong.numel()} elements, so it was not timed")


class Bench:
    def __init__(self, device: str, rounds: int, with_compile: bool) -> None:
        keep_freed_memory()
        self.device = device
        self.rounds = rounds
        place = place_of([torch.empty(1, device=device)])
        self.on_gpu = bool(place.cuda)
        self.plain_device = "cuda" if self.on_gpu else "cpu"
        self.with_compile = with_compile and _can_compile(self.plain_device)
        self.hardware = describe_hardware(place.ordinal if place.cuda else None)

    def _seconds_each(self, work: Work, calls: int) -> float:
        wait = torch.cuda.synchronize if self.on_gpu else torch.cpu.synchronize
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    def run(self, name: str, case: Case) -> dict[str, Any]:
        first_call = self._seconds_each(case.launch, 1)
        check(name, case)

        # The peers get plain tensors, so that they are not charged for the npu device's forwarding.
        inputs = [each.to(self.plain_device) for each in case.inputs]
        source = torch.ones(case.traffic_bytes // 8, device=self.plain_device)
        target = torch.empty_like(source)
        contenders = {"lowland": case.launch, "eager": lambda: case.reference(*inputs)}
        if self.with_compile:
            compiled = torch.compile(case.reference, dynamic=False)
            contenders["compiled"] = lambda: compiled(*inputs)
        contenders["copy"] = lambda: target.copy_(source)

        samples: dict[str, list[float]] = {contender: [] for contender in contenders}
        for _ in range(self.rounds):  # in turns, so that a noisy moment hits all of them
            for contender, work in contenders.items():
                time.sleep(_SPIN_DOWN_SECONDS)
                work()
                samples[contender].append(self._seconds_each(work, 30 if self.on_gpu else 5))
        times = {contender: statistics.median(own) * 1e6 for contender, own in samples.items()}
        return {
            "first_call_ms": first_call * 1e3,
            "bytes": case.traffic_bytes,
            "microseconds": times,
            "speedup": {peer: taken / times["lowland"] for peer, taken in times.items() if peer != "lowland"},
        }

    def launch_microseconds(self) -> float:
        x, out = torch.ones(2, 16, device=self.device)

        def launch() -> None:
            programs.scaled_sum[(1,)](out, x, x, 16, 1.0, STEP=16)

        launch()
        return min(self._seconds_each(launch, _LAUNCHES) for _ in range(self.rounds)) * 1e6
