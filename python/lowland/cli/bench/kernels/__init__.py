"""Kernels of an LLM's kinds, beside PyTorch eager, torch.compile and a plain copy of as many bytes."""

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

import lowland.device
from lowland.cli import positive
from lowland.tables import format_table

_CONTENDERS = {"lowland": "lowland", "eager": "eager", "compiled": "torch.compile", "copy": "copy"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lowland bench kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", help="run only these")
    parser.add_argument("--device", choices=["cpu", "cuda", "npu"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--tokens", type=positive, help="rows of data (default: 512, or 16384 on a GPU)")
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
    timed = [name for name in _CONTENDERS if name in report["geomean_speedup"] or name == "lowland"]
    peers = timed[1:]
    rows = [["kernel", "first call", *(_CONTENDERS[name] for name in timed), *(f"vs {_CONTENDERS[p]}" for p in peers)]]
    for name, result in report["kernels"].items():
        times = [f"{result['microseconds'][contender]:,.0f} µs" for contender in timed]
        rows.append(
            [name, f"{result['first_call_ms']:,.0f} ms", *times, *(f"{result['speedup'][p]:.2f}x" for p in peers)]
        )
    rows.append(["geometric mean", "", *[""] * len(timed), *(f"{report['geomean_speedup'][p]:.2f}x" for p in peers)])
    setting = "{dtype} on {device} ({hardware}), {tokens} tokens, PyTorch {torch}".format(**report)
    return f"{setting}\n\n{format_table(rows)}\n\nA warm launch takes {report['launch_microseconds']:.1f} µs."


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.device == "npu":  # only then, because torch.compile needs the upstream triton on a GPU
        lowland.activate()
        lowland.device.register()
    import torch

    from lowland.cli.bench.kernels import cases, measure

    builders = cases.chosen(options.names, parser.error)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a build of PyTorch that can use it")

    bench = measure.Bench(options.device, options.rounds, with_compile=not options.no_compile)
    tokens = options.tokens or (16384 if bench.on_gpu else 512)
    data = cases.Data(options.device, getattr(torch, options.dtype), tokens)
    try:
        with _empty_cache():
            results = {name: bench.run(name, build(data)) for name, build in builders.items()}
    except measure.WrongResult as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    speedups = [result["speedup"] for result in results.values()]
    report = {
        "format": 1,
        "lowland": lowland.__version__,
        "torch": torch.__version__,
        "device": options.device,
        "hardware": bench.hardware,
        "dtype": options.dtype,
        "tokens": tokens,
        "kernels": results,
        "geomean_speedup": {peer: statistics.geometric_mean(each[peer] for each in speedups) for peer in speedups[0]},
        "launch_microseconds": bench.launch_microseconds(),
    }
    print(json.dumps(report) if options.json else _table(report))
    return 0
