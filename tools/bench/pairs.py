"""Checks and times kernels beside their PyTorch references. The scripts in this folder supply the cases."""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from lowland.cli import positive
from lowland.cli.bench.kernels.measure import keep_freed_memory

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def _error(got: Any, want: Any) -> float:
    """Relative, and infinite where a result is NaN or of another size. A kernel may return more than its reference."""
    if isinstance(want, (tuple, list)):
        pairs = zip(got[: len(want)], want, strict=True)
        return max(_error(ours, theirs) for ours, theirs in pairs if theirs is not None)
    if got.numel() != want.numel():
        return math.inf
    got, want = got.cpu().double().flatten(), want.cpu().double().flatten()
    return float(((got - want).norm() / want.norm()).nan_to_num(math.inf))


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _seconds(work: Callable[[], Any], calls: int) -> float:
    start = _now()
    for _ in range(calls):
        work()
    return (_now() - start) / calls


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the cases whose names start so")
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each contender takes (default: 5)")


def compare(cases: dict[str, Callable[[], Pair]], options: argparse.Namespace, tolerance: float) -> None:
    if unknown := [prefix for prefix in options.only if not any(name.startswith(prefix) for name in cases)]:
        raise SystemExit(f"no case starts with {unknown[0]!r}; there are {', '.join(cases)}")
    keep_freed_memory()
    ratios = []
    print(f"{'':28} {'first call, ms':>14} {'kernel, us':>11} {'PyTorch, us':>12} {'gain':>7}")
    for name, build in cases.items():
        if not name.startswith(tuple(options.only)):
            continue
        torch.manual_seed(0)
        pair = kernel, reference = build()
        want = reference()
        start = time.perf_counter()
        got = kernel()
        first = time.perf_counter() - start
        if (error := _error(got, want)) > tolerance:
            raise SystemExit(f"{name}: wrong result, relative error {error:.3g}")
        counts = [max(1, int(0.01 / _seconds(work, 1))) for work in pair]
        turns = [list(map(_seconds, pair, counts)) for _ in range(options.rounds)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        ratios.append(theirs / ours)
        print(f"{name:28} {first * 1e3:14.0f} {ours * 1e6:11.0f} {theirs * 1e6:12.0f} {ratios[-1]:6.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
