"""DistributedObjectStore: MemCache's argument rules and return codes over the store's client."""

import json
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lowland._core import store as core
from lowland.store.buffers import Pieces
from lowland.store.memcache import codes
from lowland.store.memcache.codes import (
    AUTO,
    BAD_ARGUMENT,
    DRAM,
    FAILED,
    G2H,
    G2L,
    H2G,
    HBM,
    L2G,
    NOT_INITIALISED,
    OK,
    SSD,
)
from lowland.store.memcache.config import LocalConfig
from lowland.store.memcache.process import requests, shared
from lowland.store.memcache.values import HOST_RANK, MAX_LEASE_MS, MAX_REPLICAS, KeyInfo, ReplicateConfig

MAX_DEVICE_ID = 383
MAX_LAYERS, MAX_BATCH_LAYERS = 255, 8192  # in one value, for a call on one key and for a batch
REWARM = 1  # a flag of get_key_info
LEASED_ELSEWHERE = 1  # a flag of batch_copy: another process holds the lease
NO_RANK = 2**32 - 1
PUTS, GETS = (L2G, H2G), (G2L, G2H)

Keys = Sequence[str]
Numbers = Sequence[int]
Layers = Sequence[Sequence[int]]


class _Refused(RuntimeError):
    """An argument for which MemCache gives -1 even where a bad key gives -3000."""


def _check_choice(name: str, given: int, allowed: tuple[int, ...], failure: type[Exception] = ValueError) -> None:
    if operator.index(given) not in allowed:
        raise failure(f"{name} is {given}; expected one of {[int(number) for number in allowed]}")


def _placement(client: core.Client, config: ReplicateConfig | None, single: bool) -> tuple[int, tuple[int, ...], bool]:
    """Replicas, ranks, and whether those are binding.

    On one host, one copy is kept whatever is asked for: a replica guards against a donor's exit, and values here
    outlive that. What MemCache would refuse with as many processes as are connected is refused.
    """
    if config is None:
        return 0, (), False
    if not isinstance(config, ReplicateConfig):
        raise TypeError(f"expected a ReplicateConfig, not {type(config).__name__}")
    failure = _Refused if single else ValueError
    replicas, ranks = config.replicaNum, list(config.preferredLocalServiceIDs)
    if not 1 <= replicas <= MAX_REPLICAS:
        raise failure(f"replicaNum is {replicas}; expected 1 to {MAX_REPLICAS}")
    if len(set(ranks)) < len(ranks) or len(ranks) > replicas or (single and len(ranks) == 1 < replicas):
        raise failure(f"preferredLocalServiceIDs is {ranks}, which does not fit replicaNum {replicas}")
    binding = ranks if single or len(ranks) > 1 else []
    if shared.in_cluster:
        return replicas, tuple(ranks), bool(binding)
    needed = max([replicas, *(rank + 1 for rank in binding)])
    if needed > 1 and needed > (connected := json.loads(client.status())["clients"]):
        raise _Refused(f"the replicas asked for need {needed} processes, and {connected} are connected")
    return 0, (), False


def _check_sizes(sizes: Any, layers: bool) -> None:
    if not all(map(all, sizes) if layers else sizes):
        raise ValueError("a buffer has 0 bytes")


def _copy(
    puts: bool, columns: tuple[Any, Any, Any], direct: int, config: ReplicateConfig | None, single: bool, layers: bool
) -> list[int]:
    """A put or get of the keys, pointers and sizes in `columns`."""
    if layers and not shared.client:
        return [BAD_ARGUMENT] if single else []
    directions = (PUTS if puts else GETS) + (AUTO,) * layers
    most_pieces = layers * (MAX_LAYERS if single else MAX_BATCH_LAYERS)

    def call(client: core.Client, keys: Keys, starts: Any, sizes: Any) -> bytes:
        _check_choice("direct", direct, directions, _Refused if single and not layers else ValueError)
        _check_sizes(sizes, layers)
        if puts:
            return client.put(keys, starts, sizes, most_pieces, *_placement(client, config, single))
        return client.get(keys, starts, sizes, most_pieces)

    table = codes.OF_COPY if puts or single else codes.OF_BATCH_GET
    return shared.batch(table, call, *columns, unready=NOT_INITIALISED if single else BAD_ARGUMENT)


def _put_objects(keys: Keys, values: Sequence[Any], config: ReplicateConfig | None, single: bool) -> int:
    pieces = Pieces(values, writable=False)

    def call(client: core.Client, keys: Keys, starts: Any, sizes: Any) -> bytes:
        _check_sizes(map(sum, sizes), layers=False)
        return client.put(keys, starts, sizes, sys.maxsize, *_placement(client, config, single))

    if len(keys) != len(values):
        return codes.explain(f"there are {len(values)} values for {len(keys)} keys", BAD_ARGUMENT)
    unready = NOT_INITIALISED if single else BAD_ARGUMENT
    return codes.first_failure(shared.batch(codes.OF_COPY, call, keys, pieces.starts, pieces.sizes, unready=unready))


def _copy_directly(columns: tuple[Any, Any, Any], direct: int, flag: int, most_pieces: int) -> int:
    """A write or read of the addresses, pointers and sizes in `columns`."""

    def call(client: core.Client) -> int:
        _check_choice("direct", direct, PUTS + GETS, _Refused)
        if len(set(map(len, columns))) > 1:
            raise _Refused("the lists of addresses, pointers and sizes differ in length")
        if direct in GETS and flag & LEASED_ELSEWHERE:
            outcomes = b"".join(client.read_leased(at, to, sizes, most_pieces) for at, to, sizes in requests(columns))
        else:
            outcomes = (client.write if direct in PUTS else client.read)(*columns, most_pieces)
        return codes.first_failure(codes.of_outcomes(codes.OF_DIRECT_COPY, outcomes))

    return shared.code(call, FAILED)


def _valid(key: str | bytes) -> bool:
    return 0 < len(key.encode(errors="replace") if isinstance(key, str) else key) <= core.MAX_KEY_BYTES


def _bad_keys_fail_alone(call: Callable[[core.Client, Keys], Sequence[Any]], of_bad_key: Any) -> Callable[..., Any]:
    """The store refuses a whole request for one bad key. Where MemCache does not, the others are asked about again."""

    def attempt(client: core.Client, keys: Keys) -> Sequence[Any]:
        try:
            return call(client, keys)
        except ValueError as failure:
            codes.explain(failure, BAD_ARGUMENT)
        results = iter(call(client, list(filter(_valid, keys))))
        return [next(results) if _valid(key) else of_bad_key for key in keys]

    return attempt


def _each_key(table: codes.Table, call: Callable[..., bytes], keys: Keys, unready: int = NOT_INITIALISED) -> list[int]:
    return shared.batch(table, _bad_keys_fail_alone(call, codes.BAD_KEY), keys, unready=unready)


def _describe(client: core.Client, keys: Keys, rewarm: bool) -> list[KeyInfo]:
    describe = client.find_holders if shared.in_cluster else client.describe
    rows: list[Any] = describe(keys)
    if rewarm and (cold := [key for key, (_, _, _, on_disk, *_) in zip(keys, rows, strict=True) if on_disk]):
        codes.explain_outcomes(client.prefetch(cold))
        rows = describe(keys)
    return [
        KeyInfo(size, SSD if on_disk else DRAM, address, *ranks) if outcome == core.DONE else KeyInfo()
        for outcome, size, address, on_disk, *ranks in rows
    ]


def _evict(client: core.Client, keys: Keys) -> bytes:
    try:
        return client.spill(keys)
    except NotImplementedError:  # there is no tier below
        return client.remove(keys)


def _move(call: Callable[..., bytes], keys: Keys) -> int:
    return codes.first_failure(shared.batch(codes.OF_MOVE, call, keys, unready=NOT_INITIALISED) or [BAD_ARGUMENT])


class DistributedObjectStore:
    """Failures are return codes, whose reasons go to the logger `lowland.store`. Only a wrong type raises."""

    def setup(self, config: LocalConfig) -> int:
        if not isinstance(config, LocalConfig):
            raise TypeError(f"expected a LocalConfig, not {type(config).__name__}")
        return shared.configure(config)

    def init(self, device_id: int, init_bm: bool = True, *, lasting: bool = False) -> int:
        """`lasting` is lowland's own: this process is no donor, and what it puts outlives the donors."""
        if not 0 <= operator.index(device_id) <= MAX_DEVICE_ID:
            return codes.explain(f"device_id is {device_id}; expected 0 to {MAX_DEVICE_ID}", BAD_ARGUMENT)
        return shared.open(donates=init_bm, lasting=lasting)

    def close(self) -> int:
        shared.close()
        return OK

    def get_local_service_id(self) -> int:
        if not (client := shared.client):
            return NO_RANK
        try:
            return json.loads(client.status())["cluster"]["rank"] if shared.in_cluster else HOST_RANK
        except (*codes.FAILURES, KeyError) as failure:
            return codes.explain(failure, NO_RANK)

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        """Only checks its arguments: it is the pool that is registered with a GPU, not the caller's memory."""
        if not shared.client:
            return NOT_INITIALISED
        return OK if min(operator.index(buffer_ptr), operator.index(size)) > 0 else BAD_ARGUMENT

    unregister_buffer = register_buffer

    def put(self, key: str, buf: Any, replicateConfig: ReplicateConfig | None = None) -> int:
        return _put_objects([key], [buf], replicateConfig, single=True)

    def put_batch(self, keys: Keys, values: Sequence[Any], replicateConfig: ReplicateConfig | None = None) -> int:
        return _put_objects(keys, values, replicateConfig, single=False)

    def put_from(
        self, key: str, buffer_ptr: int, size: int, direct: int = H2G, replicateConfig: ReplicateConfig | None = None
    ) -> int:
        return _copy(True, ([key], [buffer_ptr], [size]), direct, replicateConfig, single=True, layers=False)[0]

    def batch_put_from(
        self,
        keys: Keys,
        buffer_ptrs: Numbers,
        sizes: Numbers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> list[int]:
        return _copy(True, (keys, buffer_ptrs, sizes), direct, replicateConfig, single=False, layers=False)

    def put_from_layers(
        self,
        key: str,
        buffer_ptrs: Numbers,
        sizes: Numbers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> int:
        return _copy(True, ([key], [buffer_ptrs], [sizes]), direct, replicateConfig, single=True, layers=True)[0]

    def batch_put_from_layers(
        self,
        keys: Keys,
        buffer_ptrs: Layers,
        sizes: Layers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> list[int]:
        return _copy(True, (keys, buffer_ptrs, sizes), direct, replicateConfig, single=False, layers=True)

    def get(self, key: str, /) -> bytes:
        return self.get_batch([key])[0]

    def get_batch(self, keys: Keys, /) -> list[bytes]:
        def call(client: core.Client, keys: Keys) -> list[bytes]:
            outcomes, values = client.get_bytes(keys)
            codes.explain_outcomes(outcomes)
            return [value or b"" for value in values]

        return shared.rows(_bad_keys_fail_alone(call, b""), keys) or [b""] * len(keys)

    def get_into(self, key: str, buffer_ptr: int, size: int, direct: int = G2H) -> int:
        return _copy(False, ([key], [buffer_ptr], [size]), direct, None, single=True, layers=False)[0]

    def batch_get_into(self, keys: Keys, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2H) -> list[int]:
        return _copy(False, (keys, buffer_ptrs, sizes), direct, None, single=False, layers=False)

    def get_into_layers(self, key: str, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2H) -> int:
        return _copy(False, ([key], [buffer_ptrs], [sizes]), direct, None, single=True, layers=True)[0]

    def batch_get_into_layers(self, keys: Keys, buffer_ptrs: Layers, sizes: Layers, direct: int = G2H) -> list[int]:
        return _copy(False, (keys, buffer_ptrs, sizes), direct, None, single=False, layers=True)

    def is_exist(self, key: str, /) -> int:
        return self.batch_is_exist([key])[0]

    def batch_is_exist(self, keys: Keys) -> list[int]:
        return _each_key(codes.OF_EXISTS, core.Client.exists, keys)

    def get_key_info(self, key: str, flag: int = REWARM) -> KeyInfo:
        return (self.batch_get_key_info([key], flag) or [KeyInfo()])[0]

    def batch_get_key_info(self, keys: Keys, flag: int = REWARM) -> list[KeyInfo]:
        """With the default `flag`, values that are only on disk are first brought into memory."""
        return shared.rows(_bad_keys_fail_alone(partial(_describe, rewarm=flag == REWARM), KeyInfo()), keys)

    def remove(self, key: str, /) -> int:
        return self.remove_batch([key])[0]

    def remove_batch(self, keys: Keys, /) -> list[int]:
        return _each_key(codes.OF_LOOKUP, core.Client.remove, keys)

    def remove_all(self) -> int:
        return shared.code(core.Client.clear)

    def batch_alloc(self, keys: Keys, sizes: Numbers, media: int = DRAM, leaseTtlMs: int = 0) -> list[int]:
        """An address for each key, or 0. The space is host memory, whichever medium is asked for."""

        def call(client: core.Client, keys: Keys, sizes: Numbers) -> list[Any]:
            _check_sizes(sizes, layers=False)
            _check_choice("media", media, (HBM, DRAM, SSD))
            return client.reserve(keys, sizes, min(leaseTtlMs, MAX_LEASE_MS))

        rows = shared.rows(call, keys, sizes)
        codes.explain_outcomes(bytes(outcome for outcome, *_ in rows))
        return [address for _, _, address, _ in rows] or [0] * len(keys)

    def batch_copy(
        self, gva_ptrs: Numbers, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2L, flag: int = 0
    ) -> int:
        return _copy_directly((gva_ptrs, buffer_ptrs, sizes), direct, flag, 0)

    def batch_copy_layers(
        self, gva_ptrs: Numbers, buffer_ptrs: Layers, sizes: Layers, direct: int = G2L, flag: int = 0
    ) -> int:
        return _copy_directly((gva_ptrs, buffer_ptrs, sizes), direct, flag, sys.maxsize)

    def batch_write_finish(self, keys: Keys, res: Numbers) -> list[int]:
        def call(client: core.Client, keys: Keys, res: Numbers) -> bytes:
            if len(keys) != len(res):
                raise _Refused(f"there are {len(res)} results for {len(keys)} keys")
            failed = [operator.index(result) != 0 for result in res]
            discarded = iter(client.discard([key for key, bad in zip(keys, failed, strict=True) if bad]))
            published = iter(client.publish([key for key, bad in zip(keys, failed, strict=True) if not bad]))
            outcomes = bytes(next(discarded if bad else published) for bad in failed)
            if core.MISSING in outcomes:
                codes.explain(codes.LOST_WRITE, FAILED)
            return outcomes

        return shared.batch(codes.OF_FINISH, call, keys, res, unready=BAD_ARGUMENT)

    def batch_add_lease(self, keys: Keys, leaseTtlMs: int = 0) -> list[int]:
        lifetime_ms = min(leaseTtlMs, MAX_LEASE_MS) or shared.lease_ms
        return _each_key(codes.OF_LOOKUP, lambda client, keys: client.lease(keys, lifetime_ms), keys, BAD_ARGUMENT)

    def batch_remove_lease(self, keys: Keys) -> int:
        return codes.first_failure(_each_key(codes.OF_RELEASE, core.Client.release, keys) or [BAD_ARGUMENT])

    def prefetch(self, keys: Keys, src_media: int = SSD, dst_media: int = DRAM, flags: int = 0) -> int:
        if (src_media, dst_media) != (SSD, DRAM):
            return codes.explain("prefetch moves values only from SSD to DRAM", BAD_ARGUMENT)
        return _move(core.Client.prefetch, keys)

    def evict(self, keys: Keys, src_media: int = DRAM, dst_media: int = SSD, flags: int = 0) -> int:
        if (src_media, dst_media) != (DRAM, SSD):
            return codes.explain("evict moves values only from DRAM to SSD", BAD_ARGUMENT)
        return _move(_evict, keys)
