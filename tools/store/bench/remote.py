"""Gets of values that another host holds, beside iperf3 and Valkey over the same link."""

import contextlib
import json
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from lowland.store.daemon import connect
from lowland.store.programs import free_ports
from lowland.tables import format_table
from tools.store.bench.blocks import Blocks
from tools.store.bench.peers import Call, Peer, Valkey, turned
from tools.store.bench.throughput import OURS, Plan
from tools.store.networks import Loopback, Namespaces
from tools.store.testbed import Testbed, wait_until

HOLDER, READER = 0, 1
Lap = Callable[[], float]  # gives GB/s


class TwoHosts:
    """Puts on one and gets on the other. The reader keeps no copy, so every get crosses the link."""

    def __init__(self, testbed: Testbed, plan: Plan) -> None:
        hosts = [testbed.add_host(f"--memory={calls * plan.batch_bytes}") for calls in (plan.calls, 2)]
        testbed.settle()
        self._holder, self._reader = (connect(host.socket, threads=plan.threads) for host in hosts)

    @staticmethod
    def _call(copy: Callable[..., bytes], index: int, starts: list[list[int]], sizes: list[list[int]]) -> Call:
        keys = [f"key_{index}_{slot}" for slot in range(len(starts))]

        def call() -> None:
            if any(outcomes := copy(keys, starts, sizes, len(sizes[0]))):
                raise RuntimeError(f"the store gave the outcomes {list(outcomes)}")

        return call

    def put(self, lap: int, index: int, source: Blocks) -> Call:
        return self._call(self._holder.put, index, turned(source.starts, index), source.sizes)

    def get(self, lap: int, index: int, target: Blocks) -> Call:
        return self._call(self._reader.get, index, target.starts, target.sizes)


@contextlib.contextmanager
def _server(network: Loopback, command: list[str]) -> Iterator[int]:
    """Runs on the holder, with a free port as its last argument. Gives the port."""
    (port,) = free_ports(1)
    with subprocess.Popen(network.command(HOLDER, [*command, str(port)]), stdout=subprocess.DEVNULL) as server:

        def listens() -> bool:
            with open(f"/proc/{server.pid}/net/tcp") as table:
                return any(f":{port:04X} 00000000:0000 0A" in line for line in table)

        try:
            wait_until(listens, f"{command[0]} listens", 10)
            yield port
        finally:
            server.kill()


def _iperf3(network: Loopback, total_bytes: int, streams: int) -> float:
    address = network.address(HOLDER)
    with _server(network, ["iperf3", "--server", "--bind", address, "--port"]) as port:
        command = ["iperf3", "-c", address, "-p", str(port), "-R", "-P", str(streams), "-n", str(total_bytes), "--json"]
        result = json.loads(subprocess.run(network.command(READER, command), capture_output=True).stdout)
    if "error" in result:
        raise RuntimeError(f"iperf3: {result['error']}")
    return result["end"]["sum_received"]["bits_per_second"] / 8e9


def _prepare(name: str, peer: Peer, plan: Plan, source: Blocks, target: Blocks) -> Lap:
    gets = [peer.get(0, index, target) for index in range(plan.calls)]

    def verify(index: int) -> None:
        if not target.equals(source, index % plan.batch):
            raise RuntimeError(f"{name} gave wrong bytes for batch {index}")
        target.change()

    for index, get in enumerate(gets):
        peer.put(0, index, source)()
        get()
        verify(index)

    def lap() -> float:
        start = time.monotonic()
        for get in gets:
            get()
        seconds = time.monotonic() - start
        verify(plan.calls - 1)
        return plan.lap_bytes / 1e9 / seconds

    return lap


def _open_network() -> Loopback:
    try:
        return Namespaces(2)
    except OSError as failure:
        print(f"{failure}; using loopback")
        return Loopback()


def report(plan: Plan, valkey: str | None) -> None:
    source, target = (
        Blocks(plan.workload, plan.batch, plan.device, seed=0),
        Blocks(plan.workload, plan.batch, plan.device),
    )
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(_open_network()))
        peers: dict[str, Peer] = {
            name: TwoHosts(stack.enter_context(Testbed(network, tls=tls)), plan)
            for name, tls in ((OURS, False), (f"{OURS}, TLS", True))
        }
        if valkey and plan.device == "cpu":
            options = ["--save", "", "--protected-mode", "no", "--bind", network.address(HOLDER), "--port"]
            port = stack.enter_context(_server(network, [valkey, *options]))
            with network.inside(READER):
                peers["Valkey"] = Valkey(
                    0, stack.enter_context(socket.create_connection((network.address(HOLDER), port)))
                )
        laps = {name: _prepare(name, peer, plan, source, target) for name, peer in peers.items()}
        if shutil.which("iperf3"):
            laps |= {f"iperf3 -P {streams}": partial(_iperf3, network, plan.lap_bytes, streams) for streams in (1, 4)}
        else:
            print("iperf3 is not on PATH, so it is left out")
        rates = dict(
            zip(laps, zip(*([lap() for lap in laps.values()] for _ in range(plan.laps)), strict=True), strict=True)
        )
    print(
        f"\n{plan.workload.title}, {plan.batch} keys a call, "
        f"{plan.lap_bytes / 2**30:.2f} GiB a lap, over {network.title}"
    )
    ours = statistics.median(rates[OURS])
    rows = [
        [
            name,
            *(f"{figure(rate):.2f}" for figure in (statistics.median, min, max)),
            f"{ours / statistics.median(rate):.2f}x",
        ]
        for name, rate in rates.items()
    ]
    print(format_table([["GB/s of gets", "median", "least", "most", "lowland over it"], *rows]), flush=True)
