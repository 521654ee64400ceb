"""How one contender is timed."""

import time
from collections.abc import Callable

import torch

_SPIN_DOWN_SECONDS = 0.03


def seconds_each(work: Callable[[], object], calls: int, on_gpu: bool) -> float:
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def take_turn(work: Callable[[], object], on_gpu: bool) -> float:
    time.sleep(_SPIN_DOWN_SECONDS)  # the last contender's threads stop spinning
    work()
    return seconds_each(work, 30 if on_gpu else 5, on_gpu)
