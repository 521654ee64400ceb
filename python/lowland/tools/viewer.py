"""triton.profiler.viewer: reads a .hatchet file and prints its tree."""

import collections
import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lowland.tools.profiler import TIME

_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}
_PREFIXES = {"": 1.0, "g": 1e9, "t": 1e12}
Totals = collections.Counter[str]


class Frame(NamedTuple):
    name: str
    values: dict[str, float]  # each includes the children
    children: list["Frame"]


def _formula(metric: str) -> Callable[[Totals], float]:
    def ratio(above: float, below: float) -> float:
        return above / below if above and below else math.nan

    if found := re.fullmatch(r"(avg_)?time/([mun]?s)", metric):
        is_average, unit = found.groups()
        return lambda totals: ratio(totals[TIME] / _NANOSECONDS[unit], totals["count"] if is_average else 1)
    if found := re.fullmatch(r"([gt]?)(flop|byte)(\d*)/s", metric):
        prefix, work, width = found.groups()
        return lambda totals: ratio(totals[f"{work}s{width}"] / _PREFIXES[prefix], totals[TIME] / 1e9)
    if "/" in metric:
        raise ValueError(f"the metric {metric!r} is not one like time/ms, avg_time/us, tflop16/s or gbyte/s")
    return lambda totals: totals.get(metric, math.nan)


def parse(metrics: Sequence[str], filename: str) -> tuple[Frame, list[str]]:
    formulas = {metric: _formula(metric) for metric in metrics}

    def read(node: dict[str, Any]) -> tuple[Frame, Totals]:
        totals = Totals({name: value for name, value in node["metrics"].items() if isinstance(value, (int, float))})
        calls, children = totals["count"], []
        for child, more in map(read, node["children"]):
            children.append(child)
            totals.update(more)
        totals["count"] = calls or totals["count"]
        values = {metric: formula(totals) for metric, formula in formulas.items()}
        return Frame(node["frame"]["name"], values, children), totals

    return read(json.loads(Path(filename).read_bytes())[0])[0], list(metrics)


def print_tree(gf: Frame, metrics: Sequence[str], depth: int = 100) -> None:
    def show(frame: Frame, level: int) -> None:
        print(*(f"{frame.values[metric]:12.3f}" for metric in metrics), "  " * level + frame.name)
        for child in frame.children if level < depth else ():
            show(child, level + 1)

    print(*(f"{metric:>12}" for metric in metrics))
    show(gf, 0)
