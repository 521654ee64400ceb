"""The things that are timed. Each prepares a call that puts a batch of blocks, or gets one.

Call number `index` puts the slots turned by that number, so no two neighbouring calls store the same bytes.
"""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from lowland._core.store import plain_copy
from lowland.store.memcache.codes import G2L, L2G
from lowland.store.memcache.store import DistributedObjectStore
from tools.store.bench.blocks import Blocks, aligned_zeros

Call = Callable[[], object]


class Peer(Protocol):
    def put(self, lap: int, index: int, source: Blocks) -> Call: ...
    def get(self, lap: int, index: int, target: Blocks) -> Call: ...


def turned(rows: list[Any], index: int) -> list[Any]:
    return rows[index % len(rows) :] + rows[: index % len(rows)]


class Lowland:
    """Through MemCache's interface. Each lap has new keys, so its puts copy, and evict the last lap's values."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._store = DistributedObjectStore()
        self._check([self._store.init(0)])

    @staticmethod
    def _check(codes: list[int]) -> None:
        if any(codes):
            raise RuntimeError(f"the store gave the codes {codes}")

    def _keys(self, lap: int, index: int, blocks: Blocks) -> list[str]:
        return [f"key_{self._rank}_{lap}_{index}_{slot}" for slot in range(len(blocks.starts))]

    def put(self, lap: int, index: int, source: Blocks) -> Call:
        keys, starts = self._keys(lap, index, source), turned(source.starts, index)
        return lambda: self._check(self._store.batch_put_from_layers(keys, starts, source.sizes, L2G))

    def get(self, lap: int, index: int, target: Blocks) -> Call:
        keys = self._keys(lap, index, target)
        return lambda: self._check(self._store.batch_get_into_layers(keys, target.starts, target.sizes, G2L))


class PlainCopy:
    """A loop of memcpy in C, between the same pieces and private memory as large as the pool."""

    def __init__(self, calls: int, batch_bytes: int) -> None:
        self._memory = aligned_zeros(calls * batch_bytes).reshape(calls, -1)

    def _rows(self, index: int, starts: list[list[int]], sizes: list[list[int]]) -> np.ndarray:
        lengths = np.array(sizes, np.uint64).ravel()
        stored = np.cumsum(lengths) - lengths + np.uint64(self._memory[index].ctypes.data)
        return np.stack([stored, np.array(starts, np.uint64).ravel(), lengths], axis=1)

    def put(self, lap: int, index: int, source: Blocks) -> Call:
        return partial(plain_copy, self._rows(index, turned(source.starts, index), source.sizes).tobytes())

    def get(self, lap: int, index: int, target: Blocks) -> Call:
        return partial(plain_copy, self._rows(index, target.starts, target.sizes)[:, [1, 0, 2]].tobytes())


class PinnedCopy:
    """The bus's own speed: a batch's bytes as one copy between a GPU and pinned memory. It moves no blocks."""

    def __init__(self, calls: int, batch_bytes: int, device: str) -> None:
        import torch

        self._host = torch.empty(calls, batch_bytes, dtype=torch.uint8, pin_memory=True)
        self._device = torch.randint(256, (batch_bytes,), dtype=torch.uint8, device=device)

    def put(self, lap: int, index: int, source: Blocks) -> Call:
        return partial(self._host[index].copy_, self._device)

    def get(self, lap: int, index: int, target: Blocks) -> Call:
        return partial(self._device.copy_, self._host[index])


class Valkey:
    """At its best: a Unix socket or a given one, a batch pipelined, and the kernel copying to and from the pieces."""

    def __init__(self, rank: int, path: str | socket.socket) -> None:
        self._rank = rank
        if not isinstance(path, str):
            self._socket = path
            return
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8 << 20)
        self._socket.connect(path)

    def _key(self, index: int, slot: int) -> bytes:
        key = b"key_%d_%d_%d" % (self._rank, index, slot)
        return b"$%d\r\n%s\r\n" % (len(key), key)

    def _expect(self, reply: bytes) -> None:
        if (received := self._socket.recv(len(reply), socket.MSG_WAITALL)) != reply:
            raise RuntimeError(f"Valkey answered {received[:40]!r}")

    def put(self, lap: int, index: int, source: Blocks) -> Call:
        length = b"$%d\r\n" % sum(source.sizes[0])
        commands = [
            [b"*3\r\n$3\r\nSET\r\n" + self._key(index, slot) + length, *pieces, b"\r\n"]
            for slot, pieces in enumerate(turned(source.pieces, index))
        ]

        def call() -> None:
            for command in commands:
                self._socket.sendmsg(command)
            self._expect(b"+OK\r\n" * len(commands))

        return call

    def get(self, lap: int, index: int, target: Blocks) -> Call:
        commands = b"".join(b"*2\r\n$3\r\nGET\r\n" + self._key(index, slot) for slot in range(len(target.pieces)))
        length = b"$%d\r\n" % sum(target.sizes[0])

        def call() -> None:
            self._socket.sendall(commands)
            for pieces in target.pieces:
                self._expect(length)
                self._socket.recvmsg_into([*pieces, bytearray(2)], 0, socket.MSG_WAITALL)

        return call


@contextlib.contextmanager
def valkey_server(program: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="lowland-") as folder:
        path = os.path.join(folder, "valkey")
        command = [program, "--port", "0", "--unixsocket", path, "--save", "", "--appendonly", "no", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                while not os.path.exists(path):
                    if server.poll() is not None:
                        raise RuntimeError(f"{program} did not start")
                    time.sleep(0.05)
                yield path
            finally:
                server.kill()
