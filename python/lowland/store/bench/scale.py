"""How the directory spreads over a cluster of small daemons, and how much of it one more host moves."""

import random
import statistics
import time
from typing import Any

from lowland.store.client import Store
from lowland.store.testbed import Host, Testbed
from lowland.tables import format_table

BATCH, BATCHES_A_HOST = 256, 8
OPTIONS = ("--memory=4MiB", "--host-timeout=10")  # all the hosts share this machine's few cores
HEADINGS = (
    "hosts,keys,directory: mean,most/mean,lookups: most/mean,requests a get,"
    "moved by a join,ideal,join (s),idle CPU a host (%),memory a host (MiB)"
)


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

    def private_kib(host: Host) -> int:
        with open(f"/proc/{host.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))

    before, start = sum(map(busy_ns, hosts)), time.monotonic_ns()
    time.sleep(2)
    share = (sum(map(busy_ns, hosts)) - before) / (time.monotonic_ns() - start) / len(hosts)
    return share, statistics.mean(map(private_kib, hosts)) / 1024


def measure(count: int) -> dict[str, Any]:
    draw = random.Random(count)
    batches = [[draw.randbytes(32).hex() for _ in range(BATCH)] for _ in range(count * BATCHES_A_HOST)]
    with Testbed() as testbed:
        hosts = [testbed.add_host(*OPTIONS, wait=False) for _ in range(count)]
        testbed.settle()
        for number, keys in enumerate(batches):
            with Store(hosts[number % count].socket) as store:
                store.put_many(keys, [key.encode() for key in keys])
        first = hosts[0]
        lookups, requests = _figures(first, "lookups_total"), sum(_figures(first, "peer_requests_total"))
        _read_all(hosts, batches, draw)
        result: dict[str, Any] = {
            "directory": _figures(first, "directory_keys"),
            "lookups": [
                after - before for before, after in zip(lookups, _figures(first, "lookups_total"), strict=True)
            ],
            "requests": (sum(_figures(first, "peer_requests_total")) - requests) / len(batches),
            "cost": _cost(hosts),
        }
        moved, start = sum(_figures(first, "moved_keys_total")), time.monotonic()
        with Store(testbed.add_host(*OPTIONS).socket) as store:
            if not all(store.exists(batches[0])):
                raise RuntimeError("the new host did not find a key")
        result["join"] = time.monotonic() - start
        testbed.settle()
        result["moved"] = sum(_figures(first, "moved_keys_total")) - moved
        _read_all(testbed.hosts, batches, draw)
    return result


def report(counts: list[int]) -> None:
    rows = [HEADINGS.split(",")]
    for count in counts:
        result = measure(count)
        keys, (share, memory) = sum(result["directory"]), result["cost"]
        skews = [max(result[name]) / statistics.mean(result[name]) for name in ("directory", "lookups")]
        rows.append([str(count), str(keys), f"{keys / count:.0f}", *(f"{skew:.2f}" for skew in skews)])
        rows[-1] += [f"{result['requests']:.1f}", f"{result['moved'] / keys:.2%}", f"{1 / (count + 1):.2%}"]
        rows[-1] += [f"{result['join']:.2f}", f"{share * 100:.2f}", f"{memory:.1f}"]
    print(format_table(rows))
    print(f"\nEach key was read twice, before and after the join, in batches of {BATCH}, and verified.")
