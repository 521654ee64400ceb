"""The cost of the index: time for each operation and memory for each key, in a small store and a large one."""

import contextlib
import json
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from lowland._core.store import start_of
from lowland.store.daemon import connect, temporary_store
from lowland.store.memcache import codes
from lowland.store.programs import private_bytes

BATCH = 256
KEY_BYTES = 64
VALUE_BYTES = 64
SAMPLES = 600


def _key(number: int) -> str:
    return f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}" * (KEY_BYTES // 16)


class _Filled:
    """A store that is exactly full, with `count` keys."""

    def __init__(self, stack: contextlib.ExitStack, count: int) -> None:
        socket = stack.enter_context(temporary_store("--memory", str(count * VALUE_BYTES)))
        self.client = stack.enter_context(contextlib.closing(connect(socket)))
        self.count, self.next_number = count, 0
        self.memory = memoryview(bytearray(VALUE_BYTES))
        self.pid = json.loads(self.client.status())["pid"]
        self.empty_bytes = private_bytes(self.pid)
        while self.next_number < count:
            self.put(self.new_keys(min(4096, count - self.next_number)))

    def new_keys(self, count: int) -> list[str]:
        self.next_number += count
        return [_key(number) for number in range(self.next_number - count, self.next_number)]

    def stored_keys(self, count: int) -> list[str]:
        return [_key(number) for number in random.sample(range(self.count), count)]

    def _copy(self, call: Callable[..., bytes], keys: list[str]) -> list[int]:
        outcomes = call(keys, [start_of(self.memory)] * len(keys), [VALUE_BYTES] * len(keys), 0)
        return [codes.OF_COPY[outcome] for outcome in outcomes]

    def put(self, keys: list[str]) -> list[int]:
        return self._copy(self.client.put, keys)

    def get(self, keys: list[str]) -> list[int]:
        return self._copy(self.client.get, keys)

    def exists(self, keys: list[str]) -> list[int]:
        return [codes.OF_EXISTS[outcome] for outcome in self.client.exists(keys)]


# The operation, where its keys come from, how many there are, and the code that each must give. Puts evict, so they
# come last.
OPERATIONS: dict[str, tuple[Any, Any, int, int]] = {
    f"{BATCH} existence checks": (_Filled.exists, _Filled.stored_keys, BATCH, 1),
    "1 existence check": (_Filled.exists, _Filled.stored_keys, 1, 1),
    f"{BATCH} gets": (_Filled.get, _Filled.stored_keys, BATCH, 0),
    "1 get": (_Filled.get, _Filled.stored_keys, 1, 0),
    f"{BATCH} puts that evict": (_Filled.put, _Filled.new_keys, BATCH, 0),
    "1 put that evicts": (_Filled.put, _Filled.new_keys, 1, 0),
}


def report(small: int, large: int) -> None:
    print(f"\nkeys of {KEY_BYTES} bytes drawn at random, values of {VALUE_BYTES} bytes; median us a call, from Python")
    print(f"{'':32}{small:>12,}{large:>12,}{'ratio':>8}")
    with contextlib.ExitStack() as stack:
        stores = [_Filled(stack, small), _Filled(stack, large)]
        # Left to the scheduler, the times jump as client and daemon come to share a core, which is quicker, or not.
        cores = sorted(os.sched_getaffinity(0))
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, cores[:1])
        for store in stores:
            os.sched_setaffinity(store.pid, cores[-1:])
        for title, (operation, draw, count, code) in OPERATIONS.items():
            samples = defaultdict(list)
            for store in stores * 6:  # in turns, but long ones, so that each has the processor's cache to itself
                for _ in range(SAMPLES // 6):
                    keys = draw(store, count)
                    start = time.perf_counter()
                    result = operation(store, keys)
                    samples[store].append(time.perf_counter() - start)
                    if result != [code] * count:
                        raise RuntimeError(f"{title} gave {result}")
            first, second = (statistics.median(samples[store]) * 1e6 for store in stores)
            print(f"{title:32}{first:12.1f}{second:12.1f}{second / first:8.2f}", flush=True)
        costs = [(private_bytes(store.pid) - store.empty_bytes) / store.count - KEY_BYTES for store in stores]
        print(f"{'index bytes a key, less the key':32}{costs[0]:12.0f}{costs[1]:12.0f}")
