"""Choices of cases. A larger sample with the same seed contains the smaller one."""

import collections
import hashlib
import math
import re
from collections.abc import Iterable

from tools.conformance.outcomes import file_of, function_of


def draw(seed: int, name: str) -> int:
    """A 32-bit number that depends on nothing else."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:4])


def _shuffled(cases: Iterable[str], seed: int) -> list[str]:
    return sorted(cases, key=lambda case: (draw(seed, case), case))


def _turns(ordered: Iterable[str]) -> dict[str, int]:
    """Each case's place among those of its function."""
    taken: collections.Counter[str] = collections.Counter()
    turns = {}
    for case in ordered:
        turns[case] = taken[function_of(case)]
        taken[function_of(case)] += 1
    return turns


def per_function(cases: list[str], count: int, seed: int) -> list[str]:
    turns = _turns(_shuffled(cases, seed))
    return [case for case in cases if turns[case] < count]


def _size(case: str) -> float:
    return sum(math.log1p(float(number)) for number in re.findall(r"\d+", case.partition("[")[2]))


def smallest(cases: list[str], count: int) -> list[str]:
    """Of each function, the cases whose parameters show the least product of numbers."""
    turns = _turns(sorted(cases, key=_size))
    return [case for case in cases if turns[case] < count]


def sample(cases: list[str], size: int, seed: int) -> list[str]:
    """One case of every file, even beyond `size`; then the functions take turns, so a long one cannot crowd others."""
    turns = _turns(_shuffled(cases, seed))
    ordered = sorted(turns, key=turns.__getitem__)
    chosen = set({file_of(case): case for case in reversed(ordered)}.values())
    chosen.update([case for case in ordered if case not in chosen][: max(0, size - len(chosen))])
    return [case for case in cases if case in chosen]
