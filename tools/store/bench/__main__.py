"""The KV-cache store: its rates on one host or between two, its index, its hit rate, or a cluster's scale."""

import argparse
import shutil
import sys

from lowland._core.store import parse_size
from lowland.cli import positive
from tools.store.bench import index, remote, scale, throughput, trace
from tools.store.bench.blocks import WORKLOADS


def counts(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.store.bench", description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, help="default: both")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the blocks are")
    parser.add_argument("--processes", type=counts, default=[1], metavar="N,...")
    parser.add_argument("--threads", type=positive, default=1, help="that share a copy; default: 1, as the peers have")
    parser.add_argument("--batch", type=positive, default=16, help="keys a call (default: 16)")
    parser.add_argument(
        "--memory", type=parse_size, default="1GiB", metavar="SIZE", help="the pool; each peer takes as much"
    )
    parser.add_argument("--laps", type=positive, default=5, help="over the pool, after the first (default: 5)")
    parser.add_argument("--valkey", metavar="PROGRAM", help="default: valkey-server, if it is on PATH; '' for none")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--index", type=positive, nargs="?", const=1_000_000, metavar="KEYS", help="time the index instead"
    )
    mode.add_argument("--trace", metavar="FILE", help="replay a trace in Mooncake's format instead")
    mode.add_argument("--remote", action="store_true", help="time gets from another host, beside iperf3 and Valkey")
    mode.add_argument("--hosts", type=counts, metavar="N,...", help="measure the directory in clusters of these sizes")
    parser.add_argument("--blocks", type=counts, metavar="N,...", help="pool sizes for --trace")
    options = parser.parse_args(arguments)
    if options.blocks and not options.trace:
        parser.error("--blocks needs --trace")
    return options


def _report_rates(options: argparse.Namespace) -> None:
    valkey = shutil.which("valkey-server") if options.valkey is None else options.valkey
    if options.valkey is None and not valkey:
        print("valkey-server is not on PATH, so Valkey is left out")
    for workload in [WORKLOADS[options.workload]] if options.workload else WORKLOADS.values():
        for processes in [1] if options.remote else options.processes:
            calls = max(options.memory // (processes * options.batch * workload.value_bytes), 2)
            plan = throughput.Plan(
                workload, options.batch, calls, options.laps, processes, options.threads, options.device
            )
            (remote if options.remote else throughput).report(plan, valkey if options.device == "cpu" else None)
    print("\nEvery byte of every value was verified.")


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        if options.trace:
            trace.report(options.trace, options.blocks)
        elif options.hosts:
            scale.report(options.hosts)
        elif options.index:
            index.report(max(options.index // 10, index.BATCH), max(options.index, index.BATCH))
        else:
            _report_rates(options)
    except (OSError, ValueError, RuntimeError) as failure:
        print(f"python -m tools.store.bench: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
