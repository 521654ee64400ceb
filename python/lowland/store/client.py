"""The store's own Python interface."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from lowland._core import store as core
from lowland.store.buffers import Pieces
from lowland.store.daemon import connect

Key = str | bytes
Target = TypeVar("Target")


class StoreFullError(MemoryError):
    """Values were larger than the part of the pool that nobody holds. The rest of the batch was served."""

    def __init__(self, keys: list[Key]) -> None:
        super().__init__(keys)
        self.keys = keys

    def __str__(self) -> str:
        others = f" and {len(self.keys) - 1} more" if len(self.keys) > 1 else ""
        causes = "the pool is too small, pinned values fill it, or too few hosts can take a copy"
        return f"no room for {self.keys[0]!r}{others}: {causes}"


def _done(keys: Sequence[Key], outcomes: bytes) -> list[bool]:
    if core.FULL in outcomes:
        raise StoreFullError([key for key, outcome in zip(keys, outcomes, strict=True) if outcome == core.FULL])
    if core.DISK_FAILED in outcomes:
        raise OSError(f"{keys[outcomes.index(core.DISK_FAILED)]!r} is gone, but its file could not be removed")
    return [not outcome for outcome in outcomes]  # DONE is 0


class Store:
    """A connection to the store. It may be shared by threads and used on both sides of a fork.

    A key is a str or bytes of 1 to 256 bytes. A value is a tensor on any device, an array or a buffer, or a list of
    them, joined end to end. Only the bytes are kept, and they never change. A batch has at most 16384 keys.

    `socket` defaults to $LOWLAND_STORE. With neither, the user's own store is used, and started unless `start` is
    false. `timeout` bounds the wait for one answer, or in a cluster for all of a call's, in seconds; `threads` share
    the copy of a large batch. Calls raise ConnectionError while the daemon is away, and work again once it is back.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        start: bool = True,
        timeout: float = 60,
        threads: int | None = None,
    ) -> None:
        self._client = connect(socket, start=start, timeout=timeout, threads=threads)
        self._connect_again = partial(connect, core.choose_socket(os.fsencode(socket or "")), timeout=timeout)

    def close(self) -> None:
        """The values stay in the store."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def put(self, key: Key, value: Any, *, replicas: int | None = None, hosts: Iterable[int] = ()) -> bool:
        """Store the value, evicting others if need be. False if the key already had one, which is kept.

        In a cluster, `replicas` hosts get a copy, or as many as there are: first those whose ranks are in `hosts`,
        then this one, then any. The default is the daemon's `--replicas`.
        """
        return self.put_many([key], [value], replicas=replicas, hosts=hosts)[0]

    def put_many(
        self, keys: Sequence[Key], values: Iterable[Any], *, replicas: int | None = None, hosts: Iterable[int] = ()
    ) -> list[bool]:
        if replicas is not None and replicas < 1:
            raise ValueError(f"replicas is {replicas}; expected at least 1")
        pieces, ranks = Pieces(values, writable=False), tuple(hosts)
        outcomes = self._client.put(keys, pieces.starts, pieces.sizes, sys.maxsize, replicas or 0, ranks, bool(ranks))
        return _done(keys, outcomes)

    def get(self, key: Key) -> bytes:
        """Raises KeyError for a miss."""
        (value,) = self.get_many([key])
        if value is None:
            raise KeyError(key)
        return value

    def get_many(self, keys: Sequence[Key]) -> list[bytes | None]:
        """None for each miss."""
        outcomes, values = self._client.get_bytes(keys)
        _done(keys, outcomes)
        return values

    def get_into(self, key: Key, target: Target) -> Target:
        """Fill and return the target. Raises KeyError for a miss and ValueError if the sizes differ."""
        if not self.get_many_into([key], [target])[0]:
            raise KeyError(key)
        return target

    def get_many_into(self, keys: Sequence[Key], targets: Iterable[Any]) -> list[bool]:
        """False for each miss, whose target is left as it was."""
        pieces = Pieces(targets, writable=True)
        outcomes = self._client.get(keys, pieces.starts, pieces.sizes, sys.maxsize)
        pieces.finish([outcome == core.DONE for outcome in outcomes])
        if (index := outcomes.find(core.WRONG_SIZE)) >= 0:
            stored = self._client.describe([keys[index]])[0][1]
            raise ValueError(f"{keys[index]!r} has {stored} bytes, but its target has {sum(pieces.sizes[index])}")
        return _done(keys, outcomes)

    def exists(self, keys: Sequence[Key]) -> list[bool]:
        return _done(keys, self._client.exists(keys))

    def __contains__(self, key: Key) -> bool:
        return self.exists([key])[0]

    def longest_prefix(self, keys: Sequence[Key]) -> int:
        """How many of the keys are stored before the first that is not."""
        return self._client.prefix(keys)

    def size(self, key: Key) -> int:
        """The value's bytes. Raises KeyError for a miss."""
        ((outcome, size, _, _),) = self._client.describe([key])
        if outcome != core.DONE:
            raise KeyError(key)
        return size

    def holders(self, keys: Sequence[Key]) -> list[list[int]]:
        """For each key, the ranks of the hosts that hold it."""
        return [sorted(ranks) for *_, ranks in self._client.find_holders(keys)]

    def remove(self, key: Key) -> bool:
        """False if there was no such key."""
        return self.remove_many([key])[0]

    def remove_many(self, keys: Sequence[Key]) -> list[bool]:
        return _done(keys, self._client.remove(keys))

    def clear(self) -> None:
        """Remove every key, whoever put it."""
        self._client.clear()

    @contextlib.contextmanager
    def pinned(self, keys: Sequence[Key]) -> Iterator[list[bool]]:
        """Keep these values in memory for the block, or until the process dies. Gives which of them exist."""
        with contextlib.closing(self._connect_again()) as holder:  # its own, so that blocks can overlap
            yield _done(keys, holder.lease(keys, 0))

    def status(self) -> dict[str, Any]:
        """The daemon's sizes and counters, and under "cluster", if it is in one, every host's."""
        return json.loads(self._client.status())
