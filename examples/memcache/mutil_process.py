"""The two workers that MemCache's benchmark driver imports, under the name that it imports them by.

Unlike MemCache's own, the reader checks every byte, and the writer exits: its values outlive it. A failure in either
prints FAILED, since the driver exits with 0 whatever its children do.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from threading import Barrier

import acl
import torch
import torch_npu
from memcache_hybrid import G2H, G2L, L2G, DistributedObjectStore

LAYERS, K_BYTES, V_BYTES = 61, 128 << 10, 16 << 10  # 128 tokens of DeepSeek-R1 in int8


class Worker:
    def __init__(
        self, device_id: int, batch_size: int, block_size: int, data_dim: int, backend: str, local_type: str
    ) -> None:
        if backend == "mooncake":
            raise ValueError("the backend is mooncake, which is another product; say memcache")
        acl.init()
        self.store = DistributedObjectStore()
        if acl.rt.set_device(device_id) or self.store.init(device_id, lasting=True):
            raise RuntimeError("the device or the store did not start")
        self.device_id, self.batch_size = device_id, batch_size
        layers, sizes = (LAYERS, [K_BYTES, V_BYTES]) if data_dim == 2 else (1, [block_size])
        # The reader draws the same numbers as the writer of its device, and so knows what to expect.
        random = torch.Generator().manual_seed(device_id)
        self.expected = [
            torch.randint(256, (layers, batch_size, size), dtype=torch.uint8, generator=random) for size in sizes
        ]
        self.blocks = [torch.zeros_like(tensor, device=local_type) for tensor in self.expected]
        self.pointers = [
            [tensor[layer, slot].data_ptr() for layer in range(layers) for tensor in self.blocks]
            for slot in range(batch_size)
        ]
        self.sizes = [sizes * layers] * batch_size
        for tensor in self.blocks:
            self.store.register_buffer(tensor.data_ptr(), tensor.nbytes)

    def keys(self, prefix: str, call: int) -> list[str]:
        return [f"{prefix}_{self.device_id}_{call}_{slot}" for slot in range(self.batch_size)]

    def turned(self, call: int) -> list[list[int]]:
        """Each call pairs keys and slots differently, so that another call's value does not pass for the right one."""
        return self.pointers[call % self.batch_size :] + self.pointers[: call % self.batch_size]

    def time(self, kind: str, calls: list[Callable[[], list[int]]], sync: Barrier) -> None:
        torch_npu.npu.current_stream().synchronize()
        sync.wait()
        start = time.perf_counter()
        for call in calls:
            check(call())
        seconds = time.perf_counter() - start
        sync.wait()
        total = len(calls) * sum(map(sum, self.sizes))
        say(
            f"device_id:{self.device_id} {kind}_total_size:{total} bytes, total_time:{seconds * 1e6:.0f} us, "
            f"avg_time:{seconds * 1e6 / len(calls):.0f} us, bw:{total / 2**30 / seconds:.3f} GB/s"
        )

    def write(self, call_count: int, warmup_count: int, sync: Barrier) -> None:
        for tensor, expected in zip(self.blocks, self.expected, strict=True):
            tensor.copy_(expected)
        for call in range(warmup_count):
            check(self.store.batch_put_from_layers(self.keys("warmup", call), self.pointers, self.sizes, L2G))
            check(self.store.remove_batch(self.keys("warmup", call)))
        batches = [self.keys("key", call) for call in range(call_count)]
        for keys in batches:  # a put of a key that is there copies nothing, and would give a false rate
            self.store.remove_batch(keys)
        put = self.store.batch_put_from_layers
        self.time(
            "write", [partial(put, keys, self.turned(call), self.sizes, L2G) for call, keys in enumerate(batches)], sync
        )
        say(f"device_id:{self.device_id} write finish")

    def read(self, call_count: int, warmup_count: int, sync: Barrier) -> None:
        direction = G2H if self.blocks[0].is_cpu else G2L
        get = self.store.batch_get_into_layers
        calls: list[Callable[[], list[int]]] = [
            partial(get, self.keys("key", call), self.turned(call), self.sizes, direction) for call in range(call_count)
        ]
        for number, call in enumerate(calls):
            for tensor in self.blocks:
                tensor.zero_()
            check(call())
            if not all(
                torch.equal(tensor.cpu(), expected) for tensor, expected in zip(self.blocks, self.expected, strict=True)
            ):
                raise RuntimeError(f"call {number} read wrong bytes")
        self.time("read", calls, sync)
        say(f"device_id:{self.device_id} read finish, every byte verified")


def say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # in one write, since the workers share their output


def check(codes: list[int]) -> None:
    if any(codes):
        raise RuntimeError(f"the store gave the codes {codes}; a get gives -1 if the pool could not hold all the keys")


def run(
    work: Callable[[Worker, int, int, Barrier], None],
    device_id: int,
    batch_size: int,
    block_size: int,
    call_count: int,
    warmup_count: int,
    data_dim: int,
    backend: str,
    local_type: str,
    process_count: int,
    sync: Barrier,
) -> None:
    try:
        work(Worker(device_id, batch_size, block_size, data_dim, backend, local_type), call_count, warmup_count, sync)
    except Exception as failure:
        sync.abort()  # or the others would wait for ever
        sys.exit(f"device_id:{device_id} FAILED: {failure!r}")


write_worker = partial(run, Worker.write)
read_worker = partial(run, Worker.read)
