"""How the directory spreads over a cluster of small daemons, and how much of it one more host moves."""

import random
import statistics
import time
from collections.abc import Callable

from lowland.store.client import Store
from lowland.store.programs import private_bytes
from lowland.tables import format_table
from tools.store.testbed import Host, Testbed

BATCH, BATCHES_A_HOST = 256, 8
OPTIONS = ("--memory=4MiB", "--host-timeout=10")  # all the hosts share this machine's few cores


def _figures(host: Host, name: str) -> list[int]:
    return [peer[name] for peer in host.status()["hosts"]]


def _read_all(hosts: list[Host], batches: list[list[str]], draw: random.Random) -> None:
    for keys in batches:
        with Store(draw.choice(hosts).socket) as store:
            if store.get_many(keys) != [key.encode() for key in keys]:
                raise RuntimeError("a value was missing or wrong")


def _cost(hosts: list[Host]) -> tuple[float, float]:
    """A host's share of a core while nothing is asked of it, and its private memory in MiB."""

    def busy_ns(host: Host) -> int:
        return time.clock_gettime_ns(~host.process.pid << 3 | 2)  # the process's CPU clock

    before, start = sum(map(busy_ns, hosts)), time.monotonic_ns()
    time.sleep(2)
    share = (sum(map(busy_ns, hosts)) - before) / (time.monotonic_ns() - start) / len(hosts)
    return share, statistics.mean(private_bytes(host.process.pid) for host in hosts) / 2**20


def _median_ms(call: Callable[[list[str]], object], batches: list[list[str]]) -> str:
    times = []
    for keys in batches[:21]:
        start = time.perf_counter()
        call(keys)
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1000:.2f}"


def _skew(counts: list[int]) -> str:
    return f"{max(counts) / statistics.mean(counts):.2f}"


def measure(count: int) -> dict[str, str]:
    draw = random.Random(count)
    batches = [[draw.randbytes(32).hex() for _ in range(BATCH)] for _ in range(count * BATCHES_A_HOST)]
    total = BATCH * len(batches)
    with Testbed() as testbed:
        hosts = [testbed.add_host(*OPTIONS, wait=False) for _ in range(count)]
        testbed.settle()
        for number, keys in enumerate(batches):
            with Store(hosts[number % count].socket) as store:
                store.put_many(keys, [key.encode() for key in keys])
        first = hosts[0]
        before, requests = _figures(first, "lookups_total"), sum(_figures(first, "peer_requests_total"))
        _read_all(hosts, batches, draw)
        lookups = [after - earlier for earlier, after in zip(before, _figures(first, "lookups_total"), strict=True)]
        directory = _figures(first, "directory_keys")
        requests = sum(_figures(first, "peer_requests_total")) - requests
        share, memory = _cost(hosts)

        moved, start = sum(_figures(first, "moved_keys_total")), time.monotonic()
        with Store(testbed.add_host(*OPTIONS).socket) as store:
            if not all(store.exists(batches[0])):
                raise RuntimeError("the new host did not find a key")
            join_seconds = time.monotonic() - start
            testbed.settle()
            moved = sum(_figures(first, "moved_keys_total")) - moved
            _read_all(testbed.hosts, batches, draw)
            return {
                "hosts": str(count),
                "keys": str(total),
                "directory entries a host": f"{statistics.mean(directory):.0f}",
                "  fullest host over the mean": _skew(directory),
                "lookups, busiest host over the mean": _skew(lookups),
                f"requests to hosts for a get of {BATCH} keys": f"{requests / len(batches):.1f}",
                "idle CPU a host (% of a core)": f"{share * 100:.2f}",
                "private memory a host (MiB)": f"{memory:.1f}",
                "entries moved by a join": f"{moved / total:.2%}",
                "  1 / (hosts + 1)": f"{1 / (count + 1):.2%}",
                "from its start to its first answer (s)": f"{join_seconds:.2f}",
                f"its {BATCH} existence checks (ms)": _median_ms(store.exists, batches),
                f"its {BATCH} removes (ms)": _median_ms(store.remove_many, batches),
            }


def report(counts: list[int]) -> None:
    columns = [measure(count) for count in counts]
    print(format_table([[label, *(column[label] for column in columns)] for label in columns[0]]))
    print("\nEvery key was read and verified, before the join and after it.")
