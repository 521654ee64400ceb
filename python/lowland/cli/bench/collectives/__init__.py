"""Time collectives by size and rank count, beside Gloo, Open MPI and a memory copy."""

import argparse
import contextlib
import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowland import _core
from lowland._core import cpu
from lowland.activation import export_to_children

OPERATIONS = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "quant_all_reduce")
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_TIMER = Path(_core.__file__).parent / "bin" / "lowland-collective-timer"

Row = dict[str, Any]


def _size(text: str) -> int:
    unit = _UNITS.get(text[-1:].upper())
    size = int(text[:-1]) * unit if unit else int(text)
    if not 4 <= size <= 4 << 30 or size % 4:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of 4 bytes from 4 to 4G")
    return size


def _run_ranks(commands: list[list[str]]) -> list[Row]:
    """The JSON lines that the first command prints."""
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        output = processes[0].communicate()[0]
        if processes[0].returncode or any(process.wait() for process in processes):
            raise SystemExit(f"lowland bench collectives: {Path(commands[0][0]).name} failed")
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


@contextlib.contextmanager
def _busy_cores() -> Iterator[None]:
    """A process on each core that never sleeps, and ends when this one does."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100000))"
    with contextlib.ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-I", "-S", "-c", spin]))
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, [core])
        yield


def _open_mpi() -> tuple[str, str] | None:
    """Its launcher and its library."""
    launcher = shutil.which("mpirun")
    if not launcher or "Open MPI" not in subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout:
        return None
    beside = sorted((Path(launcher).resolve().parent.parent / "lib").glob("libmpi.so.*"))
    library = str(beside[0]) if beside else ctypes.util.find_library("mpi")
    return (launcher, library) if library else None


def _time_from_c(ranks: int, options: argparse.Namespace) -> list[Row]:
    head, tail = [str(_TIMER), os.urandom(8).hex(), str(ranks)], [str(options.seconds), *map(str, options.sizes)]
    mpi = _open_mpi()
    if not mpi:
        return _run_ranks([[*head, str(rank), *tail] for rank in range(ranks)])
    launch = [mpi[0], "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    return _run_ranks([[*launch, "-n", str(ranks), *head, mpi[1], *tail]])


def _time_from_python(ranks: int, options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        plan = json.dumps({**vars(options), "ranks": ranks, "store": f"{folder}/store"})
        return _run_ranks(
            [[sys.executable, "-m", "lowland.cli.bench.collectives.rank", plan, str(rank)] for rank in range(ranks)]
        )


def _measure(ranks: int, options: argparse.Namespace) -> list[Row]:
    with _busy_cores() if options.busy else contextlib.nullcontext():
        rows = _time_from_python(ranks, options)
        c_rows = _time_from_c(ranks, options) if "all_reduce" in options.operations else []
    from_c = {row["bytes"]: row for row in c_rows}
    for row in rows:
        if row["operation"] == "all_reduce":
            times = from_c[row["bytes"]]
            row |= {"c": times["lowland"], "copy": times["copy"]}
            if "mpi_in_place" in times:
                row["open_mpi"] = min(times["mpi_in_place"], times["mpi_out_of_place"])
    return rows


def _print_row(cells: list[str]) -> None:
    print(f"{cells[0]:17}" + "".join(f"{cell:>10}" for cell in cells[1:]), flush=True)


def _cells(row: Row) -> list[str]:
    def time(name: str) -> str:
        return f"{row[name] * 1e6:.{2 if row[name] < 1e-4 else 0}f}" if name in row else "-"

    def ratio(peer: str, ours: str) -> str:
        return f"{row[peer] / row[ours]:.1f}x" if peer in row else "-"

    size = next(
        (f"{row['bytes'] // unit}{name}" for name, unit in reversed(_UNITS.items()) if row["bytes"] % unit == 0),
        str(row["bytes"]),
    )
    from_python = [time("hccl"), f"{row['bytes'] / row['hccl'] / 1e9:.2f}", time("gloo"), ratio("gloo", "hccl")]
    return [
        row["operation"],
        str(row["ranks"]),
        size,
        *from_python,
        time("c"),
        time("open_mpi"),
        ratio("open_mpi", "c"),
        time("copy"),
    ]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lowland bench collectives", description=__doc__)
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        choices=range(1, 65),
        metavar="N",
        default=[count for count in (2, 4, 8) if count <= max(2, cpu.count())],
    )
    parser.add_argument(
        "--sizes",
        type=_size,
        nargs="+",
        default=[4 << 10, 64 << 10, 1 << 20, 32 << 20],
        help="bytes of float32 in a rank's larger buffer, such as 4K or 32M",
    )
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=["all_reduce", "quant_all_reduce"])
    parser.add_argument("--quant-shape", type=int, nargs="+", default=[8, 128, 8192], metavar="N")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure")
    parser.add_argument("--busy", action="store_true", help="run beside a busy process on every core")
    parser.add_argument("--json", action="store_true", help="print the rows as JSON, with times in seconds")
    options = parser.parse_args(arguments)
    if min(options.quant_shape) < 1 or options.quant_shape[-1] % 128:
        parser.error("--quant-shape must be positive and end in a multiple of 128")
    export_to_children()
    os.environ["LOWLAND_BACKEND"] = "cpu"  # every contender works on host memory

    if options.json:
        print(json.dumps([row for ranks in options.ranks for row in _measure(ranks, options)], indent=1))
        return 0
    print(f"Microseconds a call on {cpu.count()} cores ({cpu.isa()}): hccl and Gloo from PyTorch, the rest from C.")
    _print_row(["", "ranks", "bytes", "hccl", "GB/s", "Gloo", "gain", "C", "Open MPI", "gain", "copy"])
    for ranks in options.ranks:
        for row in _measure(ranks, options):
            _print_row(_cells(row))
    return 0
