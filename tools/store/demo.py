"""Three hosts and their etcd on this machine's loopback, and what becomes of their values when one is killed."""

import argparse
import contextlib
import random
import signal
import sys
import time

from lowland.store.client import Store
from lowland.store.status import describe
from tools.store.testbed import Host, Testbed, wait_until

BLOCKS, BLOCK_BYTES = 32, 1 << 20


def _read(host: Host, blocks: dict[str, bytes]) -> str:
    start = time.monotonic()
    with Store(host.socket) as store:
        values = store.get_many(list(blocks))
    if values != list(blocks.values()):
        raise RuntimeError("a block did not come back as it was put")
    return f"read all {len(blocks)} blocks, byte for byte, in {time.monotonic() - start:.2f} s"


def run(stay: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    blocks = {f"block-{number}": random.randbytes(BLOCK_BYTES) for number in range(BLOCKS)}
    with Testbed() as testbed:
        first, _, last = (testbed.add_host("--memory=256MiB", "--replicas=2", f"--rank={rank}") for rank in range(3))
        testbed.settle()
        print(f"Three hosts have joined etcd at {testbed.urls[0]}.")
        with Store(first.socket) as store:
            store.put_many(list(blocks), blocks.values())
        print(f"Host 0 put {BLOCKS} blocks of 1 MiB, with 2 replicas.\nHost 2 {_read(last, blocks)}.")
        first.end()
        print(f"Host 0 has been killed.\nHost 2 {_read(last, blocks)}.", flush=True)
        wait_until(lambda: [host["keys"] for host in last.status()["hosts"]] == [BLOCKS] * 2, "replicas are rebuilt")
        first.start()
        testbed.settle()
        print(f"The lost replicas have been rebuilt, and host 0 is back, empty.\nHost 0 {_read(first, blocks)}.\n")
        with Store(first.socket) as store:
            print(describe(store.status()), flush=True)
        if stay:
            print("\nThe hosts stay until Ctrl-C. To use one:")
            print(*(f"  export LOWLAND_STORE={host.socket}" for host in testbed.hosts), sep="\n", flush=True)
            signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.store.demo", description=__doc__)
    parser.add_argument("--stay", action="store_true", help="keep the hosts running afterwards")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            run(parser.parse_args().stay)
    except (OSError, RuntimeError) as failure:
        sys.exit(f"{parser.prog}: {failure}")
