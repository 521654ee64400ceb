"""Plain Triton kernels beside PyTorch eager and torch.compile, and on a GPU beside upstream Triton."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import lowland
from lowland.cli import positive
from lowland.tables import format_table

_CONTENDERS = {
    "lowland": "lowland",
    "eager": "eager",
    "compiled": "torch.compile",
    "upstream": "Triton",
    "copy": "copy",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lowland bench kernels", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="run only these kernels, or the set `tuned` or `everyday`"
    )
    parser.add_argument("--device", choices=["cpu", "cuda", "npu"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--scale", type=positive, default=1, help="times the data (default: 1)")
    parser.add_argument("--rounds", type=positive, default=7, help="turns that each contender takes (default: 7)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    return parser


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """So that each kernel's first call includes its compilation."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRITON_CACHE_DIR=folder):
        yield


def _table(report: dict[str, Any]) -> str:
    timed = [name for name in _CONTENDERS if any(name in each["microseconds"] for each in report["kernels"].values())]
    rows = [["kernel", "first call", *(_CONTENDERS[name] for name in timed), "gain"]]
    for name, result in report["kernels"].items():
        times = [f"{result['microseconds'][who]:,.0f} µs" if who in result["microseconds"] else "" for who in timed]
        rows.append([name, f"{result['first_call_ms']:,.0f} ms", *times, f"{result['speedup']:.2f}x"])
    for name, mean in report["geomean_speedup"].items():
        rows.append([f"geometric mean, {name}", "", *[""] * len(timed), f"{mean:.2f}x"])
    setting = "{dtype} on {device} ({hardware}), scale {scale}, PyTorch {torch}".format(**report)
    peer = "upstream Triton" if "upstream" in timed else "PyTorch's fastest"
    notes = f"Gains are over {peer}. A warm launch takes {report['launch_microseconds']:.1f} µs."
    return f"{setting}\n\n{format_table(rows)}\n\n{notes}"


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    lowland.activate()
    import torch

    from lowland.cli.bench.kernels import case, measure, sets, tuned_kernels, upstream
    from lowland.jit.arguments import place_of
    from lowland.jit.host.timing import describe_hardware

    builders = sets.chosen(options.names, parser.error)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a build of PyTorch that can use it")
    measure.keep_freed_memory()
    place = place_of([torch.empty(1, device=options.device)])
    data = case.Data(options.device, getattr(torch, options.dtype), bool(place.cuda), options.scale)
    with_compile = not options.no_compile and not data.on_gpu and measure.can_compile()
    try:
        with _empty_cache(), upstream.started(data) as peer:
            bench = measure.Bench(data, options.rounds, with_compile, peer)
            results = {name: bench.run(name, build(data)) for name, build in builders.items()}
    except case.WrongResult as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    gains = {name: [results[each]["speedup"] for each in own if each in results] for name, own in sets.SETS.items()}
    report = {
        "format": 2,
        "lowland": lowland.__version__,
        "torch": torch.__version__,
        "device": options.device,
        "hardware": describe_hardware(place.ordinal if place.cuda else None),
        "dtype": options.dtype,
        "scale": options.scale,
        "kernels": results,
        "geomean_speedup": {name: statistics.geometric_mean(own) for name, own in gains.items() if own},
        "launch_microseconds": bench.launch_microseconds(tuned_kernels.add),
    }
    print(json.dumps(report) if options.json else _table(report))
    return 0
