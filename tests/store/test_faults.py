"""The rule: a get gives exactly the bytes of a completed put of that key, or a miss, whatever is killed, stopped or
damaged. A seed fixes the work and the faults, though not where in the work a fault lands.

LOWLAND_TEST_SEED chooses another run, and LOWLAND_FAULT_STEPS a longer one.
"""

import contextlib
import itertools
import mmap
import os
import random
import signal
import time

import numpy as np
import pytest

from lowland._core import store as core
from lowland.store import Store, StoreFullError
from lowland.store.daemon import connect

SEED = int(os.environ.get("LOWLAND_TEST_SEED", "1"))
STEPS = int(os.environ.get("LOWLAND_FAULT_STEPS", "150"))
WORKERS, KEYS_EACH = 4, 12
RAMP = np.arange(1 << 17, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def words_in(key):
    return 1 + key * 7919 % len(RAMP) if key % 4 else 1 + key


def value_of(key, version):
    """Every word says whose it is, and where it belongs."""
    return RAMP[: words_in(key)] ^ np.uint64(key << 32 | version)


class Ledger:
    """Shared by the processes. A key's one writer notes the last version that it began to put, and the last that it has
    removed for certain."""

    def __init__(self):
        self.begun, self.removed, self.hits = np.frombuffer(
            mmap.mmap(-1, 3 * 8 * WORKERS * KEYS_EACH), np.int64
        ).reshape(3, -1)

    def check(self, key, found, removed_before):
        version = int(found[0]) & 0xFFFFFFFF
        assert np.array_equal(found, value_of(key, version)), f"key {key} is torn, or another's"
        assert removed_before < version <= self.begun[key], f"key {key} is stale"
        self.hits[key] += 1


def write(store, client, ledger, key, draw):
    store.remove(str(key))
    ledger.removed[key] = ledger.begun[key]
    ledger.begun[key] += 1
    value = value_of(key, int(ledger.begun[key]))
    if draw.random() < 0.7:
        store.put(str(key), np.array_split(value, draw.randint(1, 4)))
        return
    ((_, _, address, _),) = client.reserve([str(key)], [value.nbytes], 0)
    if client.write([address], [value.ctypes.data], [value.nbytes], 0) == bytes([core.DONE]):
        client.publish([str(key)])


def read(store, client, ledger, keys, draw):
    names, removed = [str(key) for key in keys], ledger.removed.copy()
    targets = [np.zeros(words_in(key), np.uint64) for key in keys]
    if draw.random() < 0.7:
        found = store.get_many_into(names, targets)
    else:  # under leases so short that a stopped reader outlasts them
        addresses = [address for _, _, address, _ in client.describe(names)]
        client.lease(names, 5)
        outcomes = client.read(
            addresses, [target.ctypes.data for target in targets], [target.nbytes for target in targets], 0
        )
        found = [outcome == core.DONE for outcome in outcomes]
    for key, target in itertools.compress(zip(keys, targets, strict=True), found):
        ledger.check(key, target, removed[key])


def work(store, client, ledger, rank, seed):
    draw = random.Random(seed)
    while True:
        try:
            if draw.random() < 0.4:
                write(store, client, ledger, rank * KEYS_EACH + draw.randrange(KEYS_EACH), draw)
            else:
                read(store, client, ledger, draw.sample(range(WORKERS * KEYS_EACH), 3), draw)
        except (ConnectionError, StoreFullError):
            time.sleep(0.002)


def damage_a_file(folder, draw):
    with contextlib.suppress(FileNotFoundError, IndexError):
        with open(draw.choice(sorted(folder.iterdir())), "r+b") as file:
            file.seek(draw.randrange(os.fstat(file.fileno()).st_size))
            file.write(draw.randbytes(16))


@pytest.mark.parametrize("disk", [None, "6MiB"])
def test_no_fault_gives_a_wrong_byte(serve, fork, tmp_path, eventually, disk):
    print(f"LOWLAND_TEST_SEED={SEED}")
    draw, ledger = random.Random(SEED), Ledger()
    daemon = serve("4MiB", disk=disk)
    with Store() as store, contextlib.closing(connect()) as client:

        def start(rank):
            return fork(work, store, client, ledger, rank, draw.random())

        workers = [start(rank) for rank in range(WORKERS)]
        for _ in range(STEPS):
            time.sleep(draw.random() * 0.03)
            rank, fault = draw.randrange(WORKERS), draw.random()
            if fault < 0.2:
                assert workers[rank].kill() == -signal.SIGKILL
                workers[rank] = start(rank)
            elif fault < 0.8:
                os.kill(workers[rank].pid, signal.SIGSTOP if fault < 0.4 else signal.SIGCONT)
            elif fault < 0.87:
                daemon.restart(signal.SIGKILL if fault < 0.85 else signal.SIGTERM)
            elif disk:
                damage_a_file(tmp_path / "disk" / "lowland-values", random.Random(fault))
        for worker in workers:
            os.kill(worker.pid, signal.SIGCONT)
        hits = ledger.hits.sum()
        eventually(lambda: ledger.hits.sum() > hits + 50)
        assert [worker.kill() for worker in workers] == [-signal.SIGKILL] * WORKERS
        print(f"{ledger.hits.sum()} values were checked, over {ledger.begun.sum()} puts")
        eventually(lambda: store.status()["held_bytes"] == 0)


def test_a_read_that_outlasts_its_lease_does_not_count(serve):
    size = 128 << 20  # faulting in its target takes far longer than the lease
    serve(size)
    source, target = np.zeros(size, np.uint8), np.frombuffer(mmap.mmap(-1, size), np.uint8)
    with contextlib.closing(connect(threads=1)) as client:
        client.put(["key"], [source.ctypes.data], [size], 0)
        ((_, _, address, _),) = client.describe(["key"])
        assert client.lease(["key"], 3) == bytes([core.DONE])
        assert client.read([address], [target.ctypes.data], [size], 0) == bytes([core.EXPIRED])
