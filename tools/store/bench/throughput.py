"""Put and get rates, beside the peers in the same run."""

import contextlib
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, BrokenBarrierError
from typing import NamedTuple

from lowland.store.daemon import temporary_store
from tools.store.bench.blocks import Blocks, Workload
from tools.store.bench.peers import Call, Lowland, Peer, PinnedCopy, PlainCopy, Valkey, valkey_server

OURS = "lowland"


class Plan(NamedTuple):
    workload: Workload
    batch: int
    calls: int  # a lap, for each process
    laps: int
    processes: int
    threads: int
    device: str

    @property
    def batch_bytes(self) -> int:
        return self.batch * self.workload.value_bytes

    @property
    def lap_bytes(self) -> int:
        """Of all processes together."""
        return self.processes * self.calls * self.batch_bytes


# By peer and direction: each lap's start and end.
Times = dict[tuple[str, str], list[tuple[float, float]]]
_barrier: Barrier


def _join(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def _timed(calls: list[Call]) -> tuple[float, float]:
    _barrier.wait()
    start = time.monotonic()
    for call in calls:
        call()
    end = time.monotonic()
    _barrier.wait()
    return start, end


def _run_laps(plan: Plan, rank: int, valkey: str | None) -> Times:
    source = Blocks(plan.workload, plan.batch, plan.device, seed=rank)
    target = Blocks(plan.workload, plan.batch, plan.device)
    peers: dict[str, Peer] = {OURS: Lowland(rank)}
    if plan.device == "cpu":
        peers["plain copy"] = PlainCopy(plan.calls, plan.batch_bytes)
    else:
        peers["pinned copy"] = PinnedCopy(plan.calls, plan.batch_bytes, plan.device)
    if valkey:
        peers["Valkey"] = Valkey(rank, valkey)

    def verify(name: str, index: int) -> None:
        if not isinstance(peers[name], PinnedCopy) and not target.equals(source, index % plan.batch):
            raise RuntimeError(f"{name} gave wrong bytes for batch {index} of process {rank}")

    times: Times = defaultdict(list)
    for lap in range(1 + plan.laps):
        for name, peer in peers.items():
            source.change()
            gets = [peer.get(lap, index, target) for index in range(plan.calls)]
            times[name, "put"].append(_timed([peer.put(lap, index, source) for index in range(plan.calls)]))
            times[name, "get"].append(_timed(gets))
            verify(name, plan.calls - 1)
            for index, get in enumerate(gets):  # again, off the clock, to check every byte of every value
                get()
                verify(name, index)
    return dict(times)


def _work(plan: Plan, rank: int, store: str, valkey: str | None) -> Times | None:
    os.environ.update(LOWLAND_STORE=store, LOWLAND_STORE_THREADS=str(plan.threads))
    try:
        return _run_laps(plan, rank, valkey)
    except BrokenBarrierError:
        return None  # another process has the reason
    except BaseException:
        _barrier.abort()
        raise


def measure(plan: Plan, valkey_program: str | None) -> dict[tuple[str, str], list[float]]:
    """By peer and direction, the GB/s of all processes together in each lap. The first is over fresh memory."""
    context = multiprocessing.get_context("fork")
    with (
        temporary_store("--memory", str(plan.lap_bytes)) as store,
        valkey_server(valkey_program) if valkey_program else contextlib.nullcontext() as valkey,
        ProcessPoolExecutor(plan.processes, context, _join, (context.Barrier(plan.processes),)) as workers,
    ):
        futures = [workers.submit(_work, plan, rank, store, valkey) for rank in range(plan.processes)]
        results = [times for future in futures if (times := future.result())]
    return {
        measured: [
            plan.lap_bytes / 1e9 / (max(end for _, end in lap) - min(start for start, _ in lap))
            for lap in zip(*(times[measured] for times in results), strict=True)
        ]
        for measured in results[0]
    }


def report(plan: Plan, valkey_program: str | None) -> None:
    rates = measure(plan, valkey_program)
    print(
        f"\n{plan.workload.title}, {plan.batch} keys a call, {plan.device}, pool {plan.lap_bytes / 2**30:.2f} GiB, "
        f"processes: {plan.processes}, copy threads each: {plan.threads}"
    )
    print(f"{'GB/s':14}{'put':>8}{'get':>8}{'first put':>12}{'lowland over it: put':>24}{'get':>8}")
    steady = {measured: statistics.median(laps[1:]) for measured, laps in rates.items()}
    for name in dict.fromkeys(name for name, _ in rates):
        line = f"{name:14}{steady[name, 'put']:8.2f}{steady[name, 'get']:8.2f}"
        line += f"{rates[name, 'put'][0]:12.2f}" if name in (OURS, "Valkey") else " " * 12
        if name != OURS:
            line += (
                f"{steady[OURS, 'put'] / steady[name, 'put']:23.2f}x{steady[OURS, 'get'] / steady[name, 'get']:7.2f}x"
            )
        print(line, flush=True)
