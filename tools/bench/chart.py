"""Draws how near kernels come to this processor's limits: a plain copy, and bare multiply-adds. Needs matplotlib.

lowland run -m tools.bench.chart docs/reference/limits.svg

Further arguments go to `lowland bench kernels`.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from matplotlib import pyplot

from lowland._core import cpu
from lowland.cli import positive
from lowland.cli.bench.kernels.measure import keep_freed_memory
from tools.bench import patterns

Shares = dict[str, dict[str, float]]

SIDE, CHAINS, STEPS = 1024, 12, 4_000_000
LANES = {"portable": 4, "avx2": 8, "avx512": 16}[cpu.isa()]
MULTIPLY_ADDS = f"""
typedef float Vector __attribute__((vector_size({4 * LANES})));
float spin(float factor) {{
    Vector sums[{CHAINS}] = {{{", ".join(f"{{{chain}}}" for chain in range(CHAINS))}}};
    for (int step = 0; step < {STEPS}; step++)
        _Pragma("GCC unroll {CHAINS}") for (int n = 0; n < {CHAINS}; n++) sums[n] = sums[n] * factor + 1;
    for (int n = 1; n < {CHAINS}; n++) sums[0] += sums[n];
    return sums[0][0] + sums[0][{LANES - 1}];
}}
"""
CONTENDERS = {
    "lowland": ("lowland", "#1565c0"),
    "compiled": ("torch.compile", "#ef8f00"),
    "eager": ("eager", "#9e9e9e"),
}


def multiply_adder(folder: Path) -> Callable[[], object]:
    (folder / "spin.c").write_text(MULTIPLY_ADDS)
    subprocess.run("cc -O2 -march=native -shared -fPIC spin.c -o spin.so".split(), cwd=folder, check=True)
    spin, threads = ctypes.CDLL(str(folder / "spin.so")).spin, torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(spin, [ctypes.c_float(0.5)] * threads))


def product_shares(rounds: int) -> dict[str, float]:
    keep_freed_memory()
    kernel, eager = patterns.product(torch.float32, SIDE, SIDE, SIDE, (128, 128, 64), False)
    torch.testing.assert_close(kernel(), eager())
    with tempfile.TemporaryDirectory() as folder:
        contenders = [multiply_adder(Path(folder)), kernel, eager]
    turns = [[min(timeit.repeat(work, number=1, repeat=3)) for work in contenders] for _ in range(rounds)]
    bare, ours, theirs = map(statistics.median, zip(*turns, strict=True))
    peak = torch.get_num_threads() * STEPS * CHAINS * LANES / bare
    print(f"bare multiply-adds: {2e-9 * peak:.0f} GFLOP/s")
    return {"lowland": SIDE**3 / ours / peak, "eager": SIDE**3 / theirs / peak}


def measure(rounds: int, arguments: list[str]) -> tuple[str, Shares]:
    """The dtype and hardware, and the contenders' shares of each kernel's limit."""
    command = [sys.executable, "-m", "lowland", "bench", "kernels", "--json", f"--rounds={rounds}", *arguments]
    command += [] if any(not each.startswith("-") for each in arguments) else ["tuned"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    report = json.loads(done.stdout)
    shares = {
        name: {who: result["microseconds"]["copy"] / taken for who, taken in result["microseconds"].items()}
        for name, result in report["kernels"].items()
        if "copy" in result["microseconds"]
    }
    return f"{report['dtype']} ({report['hardware']})", shares | {"matmul": product_shares(2 * rounds + 1)}


def draw(path: Path, setting: str, shares: Shares) -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(9, 3.4), layout="constrained")
    for place, (who, (label, colour)) in enumerate(CONTENDERS.items()):
        bars = {index + (place - 1) * 0.27: 100 * own[who] for index, own in enumerate(shares.values()) if who in own}
        if bars:
            axes.bar(list(bars), list(bars.values()), 0.25, label=label, color=colour)
    axes.axhline(100, color="black", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(shares)), [name.replace("_", "\n") for name in shares])
    axes.set_ylabel("% of the limit")
    axes.set_title(f"{setting}: against a plain copy of as many bytes; matmul against bare multiply-adds", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path, help="of the picture")
    parser.add_argument("--rounds", type=positive, default=7, help="turns that each contender takes (default: 7)")
    options, others = parser.parse_known_args()
    if not options.path.parent.is_dir():
        parser.error(f"{options.path.parent} is not a folder")
    draw(options.path, *measure(options.rounds, others))


if __name__ == "__main__":
    main()
