"""DistributedObjectStore: MemCache's argument rules and return codes over the store's client."""

import json
import operator
from collections.abc import Callable, Sequence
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
from lowland.store.memcache.process import shared
from lowland.store.memcache.values import HOST_RANK, MAX_REPLICAS, KeyInfo, ReplicateConfig

MAX_DEVICE_ID = 383
MAX_LAYERS = 255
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


def _placement(
    client: core.Client, config: ReplicateConfig | None, single: bool, failure: type[Exception]
) -> tuple[int, tuple[int, ...], bool]:
    """Replicas, ranks, and whether those are binding.

    On one host, one copy is kept whatever is asked for: a replica guards against a donor's exit, and values here
    outlive that. What MemCache would refuse with as many processes as are connected is refused.
    """
    if config is None:
        return 0, (), False
    if not isinstance(config, ReplicateConfig):
        raise TypeError(f"expected a ReplicateConfig, not {type(config).__name__}")
    replicas, ranks = config.replicaNum, list(config.preferredLocalServiceIDs)
    if not 1 <= replicas <= MAX_REPLICAS:
        raise failure(f"replicaNum is {replicas}; expected 1 to {MAX_REPLICAS}")
    if len(set(ranks)) < len(ranks) or len(ranks) > replicas or (single and len(ranks) == 1 < replicas):
        raise _Refused(f"preferredLocalServiceIDs is {ranks}, which does not fit replicaNum {replicas}")
    binding = ranks if single or len(ranks) > 1 else []
    if shared.in_cluster:
        return replicas, tuple(ranks), bool(binding)
    needed = max([replicas, *(rank + 1 for rank in binding)])
    if needed > 1 and needed > (connected := json.loads(client.status())["clients"]):
        raise _Refused(f"the replicas asked for need {needed} processes, and {connected} are connected")
    return 0, (), False


def _put(
    keys: Keys, starts: Any, sizes: Any, direct: int, config: ReplicateConfig | None, *, single: bool, layers: bool
) -> list[int]:
    def call(client: core.Client) -> bytes:
        _check_choice("direct", direct, (*PUTS, AUTO) if layers else PUTS, ValueError if layers else _Refused)
        placement = _placement(client, config, single, ValueError if layers and not single else _Refused)
        return client.put(keys, starts, sizes, MAX_LAYERS * layers, *placement)

    return _copy(keys, call, single, layers)


def _get(keys: Keys, starts: Any, sizes: Any, direct: int, *, single: bool, layers: bool) -> list[int]:
    def call(client: core.Client) -> bytes:
        _check_choice("direct", direct, (*GETS, AUTO) if layers else GETS, ValueError if layers else _Refused)
        return client.get(keys, starts, sizes, MAX_LAYERS * layers)

    return _copy(keys, call, single, layers)


def _copy(keys: Keys, call: Callable[[core.Client], bytes], single: bool, layers: bool) -> list[int]:
    if layers and not shared.client:
        return [BAD_ARGUMENT] if single else []
    return shared.batch(keys, codes.OF_COPY, call, BAD_ARGUMENT if single or layers else FAILED)


def _copy_directly(addresses: Numbers, starts: Any, sizes: Any, direct: int, most_pieces: int) -> int:
    def call(client: core.Client) -> int:
        _check_choice("direct", direct, PUTS + GETS, _Refused)
        outcomes = (client.write if direct in PUTS else client.read)(addresses, starts, sizes, most_pieces)
        return codes.first_failure(codes.of_outcomes(codes.OF_DIRECT_COPY, outcomes))

    return shared.code(call, FAILED)


def _valid(key: str | bytes) -> bool:
    if not isinstance(key, str | bytes):
        raise TypeError(f"a key is a str or bytes, not {type(key).__name__}")
    return 0 < len(key.encode(errors="replace") if isinstance(key, str) else key) <= core.MAX_KEY_BYTES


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
        pieces = Pieces([buf], writable=False)

        def call(client: core.Client) -> bytes:
            placement = _placement(client, replicateConfig, True, _Refused)
            return client.put([key], pieces.starts, pieces.sizes, MAX_LAYERS, *placement)

        return shared.batch([key], codes.OF_COPY, call)[0]

    def put_batch(self, keys: Keys, values: Sequence[Any], replicateConfig: ReplicateConfig | None = None) -> int:
        pieces = Pieces(values, writable=False)
        if len(values) and not len(keys):
            return codes.explain(f"there are {len(values)} values for no keys", BAD_ARGUMENT)

        def call(client: core.Client) -> bytes:
            placement = _placement(client, replicateConfig, False, ValueError)
            if len(keys) == len(values) and not all(map(_valid, keys)):
                raise _Refused(f"a key is empty, or longer than {core.MAX_KEY_BYTES} bytes")
            return client.put(keys, pieces.starts, pieces.sizes, MAX_LAYERS, *placement)

        return codes.first_failure(shared.batch(keys, codes.OF_COPY, call))

    def put_from(
        self, key: str, buffer_ptr: int, size: int, direct: int = H2G, replicateConfig: ReplicateConfig | None = None
    ) -> int:
        return _put([key], [buffer_ptr], [size], direct, replicateConfig, single=True, layers=False)[0]

    def batch_put_from(
        self,
        keys: Keys,
        buffer_ptrs: Numbers,
        sizes: Numbers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> list[int]:
        return _put(keys, buffer_ptrs, sizes, direct, replicateConfig, single=False, layers=False)

    def put_from_layers(
        self,
        key: str,
        buffer_ptrs: Numbers,
        sizes: Numbers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> int:
        return _put([key], [buffer_ptrs], [sizes], direct, replicateConfig, single=True, layers=True)[0]

    def batch_put_from_layers(
        self,
        keys: Keys,
        buffer_ptrs: Layers,
        sizes: Layers,
        direct: int = H2G,
        replicateConfig: ReplicateConfig | None = None,
    ) -> list[int]:
        return _put(keys, buffer_ptrs, sizes, direct, replicateConfig, single=False, layers=True)

    def get(self, key: str, /) -> bytes:
        return self.get_batch([key])[0]

    def get_batch(self, keys: Keys, /) -> list[bytes]:
        def call(client: core.Client) -> list[bytes]:
            outcomes, values = client.get_bytes(keys)
            codes.explain_outcomes(outcomes)
            return [value or b"" for value in values]

        return shared.rows(keys, call) or [b""] * len(keys)

    def get_into(self, key: str, buffer_ptr: int, size: int, direct: int = G2H) -> int:
        return _get([key], [buffer_ptr], [size], direct, single=True, layers=False)[0]

    def batch_get_into(self, keys: Keys, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2H) -> list[int]:
        return _get(keys, buffer_ptrs, sizes, direct, single=False, layers=False)

    def get_into_layers(self, key: str, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2H) -> int:
        return _get([key], [buffer_ptrs], [sizes], direct, single=True, layers=True)[0]

    def batch_get_into_layers(self, keys: Keys, buffer_ptrs: Layers, sizes: Layers, direct: int = G2H) -> list[int]:
        return _get(keys, buffer_ptrs, sizes, direct, single=False, layers=True)

    def is_exist(self, key: str, /) -> int:
        return self.batch_is_exist([key])[0]

    def batch_is_exist(self, keys: Keys) -> list[int]:
        return shared.batch(keys, codes.OF_EXISTS, lambda client: client.exists(keys))

    def get_key_info(self, key: str, flag: int = 0) -> KeyInfo:
        return (self.batch_get_key_info([key], flag) or [KeyInfo()])[0]

    def batch_get_key_info(self, keys: Keys, flag: int = 0) -> list[KeyInfo]:
        """`flag` 1 hides the values that are only on disk."""
        describe = core.Client.find_holders if shared.in_cluster else core.Client.describe

        def call(client: core.Client) -> list[Any]:
            _check_choice("flag", flag, (0, 1))
            return describe(client, keys)

        return [
            KeyInfo(size, SSD if on_disk else DRAM, address, *ranks)
            if outcome == core.DONE and not (on_disk and flag == 1)
            else KeyInfo()
            for outcome, size, address, on_disk, *ranks in shared.rows(keys, call)
        ]

    def remove(self, key: str, /) -> int:
        return self.remove_batch([key])[0]

    def remove_batch(self, keys: Keys, /) -> list[int]:
        return shared.batch(keys, codes.OF_LOOKUP, lambda client: client.remove(keys))

    def remove_all(self) -> int:
        return shared.code(core.Client.clear)

    def batch_alloc(self, keys: Keys, sizes: Numbers, media: int = DRAM, leaseTtlMs: int = 0) -> list[int]:
        """An address for each key, or 0. The space is host memory, whichever medium is asked for."""

        def call(client: core.Client) -> list[Any]:
            _check_choice("media", media, (HBM, DRAM, SSD))
            return client.reserve(keys, sizes, leaseTtlMs)

        rows = shared.rows(keys, call)
        codes.explain_outcomes(bytes(outcome for outcome, *_ in rows))
        return [address for _, _, address, _ in rows] or [0] * len(keys)

    def batch_copy(
        self, gva_ptrs: Numbers, buffer_ptrs: Numbers, sizes: Numbers, direct: int = G2L, flag: int = 0
    ) -> int:
        return _copy_directly(gva_ptrs, buffer_ptrs, sizes, direct, 0)

    def batch_copy_layers(
        self, gva_ptrs: Numbers, buffer_ptrs: Layers, sizes: Layers, direct: int = G2L, flag: int = 0
    ) -> int:
        return _copy_directly(gva_ptrs, buffer_ptrs, sizes, direct, MAX_LAYERS)

    def batch_write_finish(self, keys: Keys, res: Numbers) -> list[int]:
        def call(client: core.Client) -> bytes:
            if len(keys) != len(res):
                raise _Refused(f"there are {len(res)} results for {len(keys)} keys")
            failed = [operator.index(result) != 0 for result in res]
            discarded = iter(client.discard([key for key, bad in zip(keys, failed, strict=True) if bad]))
            published = iter(client.publish([key for key, bad in zip(keys, failed, strict=True) if not bad]))
            outcomes = bytes(next(discarded if bad else published) for bad in failed)
            if core.MISSING in outcomes:
                codes.explain(
                    "a key had a value when it was allocated, so its writes were skipped, and that value has gone",
                    FAILED,
                )
            return outcomes

        return shared.batch(keys, codes.OF_FINISH, call)

    def batch_add_lease(self, keys: Keys, leaseTtlMs: int = 0) -> list[int]:
        return shared.batch(keys, codes.OF_LOOKUP, lambda client: client.lease(keys, leaseTtlMs or shared.lease_ms))

    def batch_remove_lease(self, keys: Keys) -> int:
        return codes.first_failure(
            shared.batch(keys, codes.OF_RELEASE, lambda client: client.release(keys)) or [BAD_ARGUMENT]
        )

    def prefetch(self, keys: Keys, src_media: int = SSD, dst_media: int = DRAM, flags: int = 0) -> int:
        if (src_media, dst_media) != (SSD, DRAM):
            return codes.explain("prefetch moves values only from SSD to DRAM", BAD_ARGUMENT)
        return codes.first_failure(shared.batch(keys, codes.OF_LOOKUP, lambda client: client.prefetch(keys)))

    def evict(self, keys: Keys, src_media: int = DRAM, dst_media: int = SSD, flags: int = 0) -> int:
        if (src_media, dst_media) != (DRAM, SSD):
            return codes.explain("evict moves values only from DRAM to SSD", BAD_ARGUMENT)
        return codes.first_failure(shared.batch(keys, codes.OF_LOOKUP, lambda client: client.spill(keys)))
