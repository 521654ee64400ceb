"""Finds the fastest of several launches, spending time only on those that might be it."""

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from lowland.jit.host.timing import Work, time_for

Entrant = TypeVar("Entrant")

_DEFAULT_BUDGET_SECONDS = 4.0
_ROUNDS = 5
_TURN_MS = 2.0
_STILL_IN = 1.3  # times the leader's time
_CONCLUSIVE_MS = 100.0  # a launch this long is not timed again: noise matters little, and waiting a lot


def budget_seconds() -> float:
    asked = os.environ.get("LOWLAND_AUTOTUNE_SECONDS") or str(_DEFAULT_BUDGET_SECONDS)
    try:
        seconds = float(asked)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"LOWLAND_AUTOTUNE_SECONDS is {asked!r}; expected a number of seconds, 0 or more")
    return seconds


def race(
    entrants: Sequence[Entrant],
    prepare: Callable[[Entrant], Work | None],
    on_gpu: bool,
    before_each: Work | None = None,
) -> dict[Entrant, list[float]]:
    """The times, in ms, of each entrant that got a turn within the budget. At least one does, if any can run.

    `prepare` compiles an entrant and gives its launch, or None if it cannot run. `before_each` is not timed.
    The budget never cuts a launch short.
    """
    deadline = time.monotonic() + budget_seconds()
    launches: dict[Entrant, Work] = {}
    times: dict[Entrant, list[float]] = {}
    for entrant in entrants:
        if times and time.monotonic() > deadline:
            break
        launch = prepare(entrant)
        if launch:
            launches[entrant], times[entrant] = launch, time_for(launch, _TURN_MS, on_gpu, before_each)

    # Turns alternate, so that a noisy moment hits everyone. A lone first launch may have met cold pages, so it is
    # judged more gently.
    for _ in range(_ROUNDS if times else 0):
        leading = min(map(statistics.median, times.values()))
        close = [each for each, own in times.items() if min(own) <= leading * (_STILL_IN if own[1:] else 4 * _STILL_IN)]
        for entrant in close if close[1:] else ():
            if time.monotonic() < deadline and min(times[entrant]) < _CONCLUSIVE_MS:
                times[entrant] += time_for(launches[entrant], _TURN_MS, on_gpu, before_each)
    return times
