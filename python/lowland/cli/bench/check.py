"""What `lowland check` costs: the tuned kernels of `bench kernels`, unchecked, without races and with them."""

import argparse
import contextlib
import statistics
import sys
import time

import lowland
from lowland.check.watch import Settings
from lowland.cli import positive
from lowland.tables import format_table

_MODES = {"unchecked": None, "--no-races": Settings(races=False), "with races": Settings()}
_CALLS = 5


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("lowland bench check", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", help="run only these")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each mode takes (default: 5)")
    options = parser.parse_args(arguments)
    lowland.activate()
    import torch

    from lowland.check.launches import checking
    from lowland.cli.bench.kernels import sets
    from lowland.cli.bench.kernels.case import Data

    rows, ratios = [["kernel", *_MODES]], []
    for name, build in sets.chosen(options.names or ["tuned"], parser.error).items():
        case = build(Data("cpu", getattr(torch, options.dtype)))
        samples: list[list[float]] = [[] for _ in _MODES]
        for _ in range(options.rounds):  # in turns, so that a noisy moment hits all of them
            for own, settings in zip(samples, _MODES.values(), strict=True):
                with checking(settings) if settings else contextlib.nullcontext() as watch:
                    case.check(name)
                    for _ in range(_CALLS):
                        start = time.perf_counter()
                        case.launch()
                        own.append(time.perf_counter() - start)
                if watch and watch.findings:
                    print(*watch.findings.values(), sep="\n", file=sys.stderr)
                    return 1
        plain, *checked = map(statistics.median, samples)
        ratios.append([each / plain for each in checked])
        rows.append([name, f"{plain * 1e6:,.0f} µs", *(f"{ratio:.1f}x" for ratio in ratios[-1])])
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(format_table([*rows, ["geometric mean", "", *(f"{mean:.1f}x" for mean in means)]]))
    return 0
