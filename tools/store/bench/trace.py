"""Replays a serving trace against the daemon, beside LRU. Each line is a request: JSON with a list of `hash_ids`."""

import json
from collections import OrderedDict
from itertools import takewhile

from lowland.store import Store
from lowland.store.daemon import temporary_store

BLOCK = bytes(64)  # only the number of blocks matters
SHARES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
LEAST_BLOCKS = 64

Requests = list[list[str]]


def read(path: str) -> Requests:
    """Each block is named by its number among the distinct ids, so that an id of any length will do."""
    requests = []
    names: dict[object, str] = {}
    with open(path, encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                if not isinstance(blocks := json.loads(line)["hash_ids"], list):
                    raise TypeError
                requests.append([names.setdefault(block, str(len(names))) for block in blocks])
            except (ValueError, KeyError, TypeError):
                raise ValueError(f"{path}:{number}: expected a JSON object with a list of hash_ids") from None
    if not any(requests):
        raise ValueError(f"{path} has no requests")
    return requests


def lru_hits(requests: Requests, blocks: int) -> int:
    cache: OrderedDict[str, None] = OrderedDict()
    hits = 0
    for keys in requests:
        hits += sum(1 for _ in takewhile(cache.__contains__, keys))
        for key in keys:
            cache[key] = None
            cache.move_to_end(key)
        while len(cache) > blocks:
            cache.popitem(last=False)
    return hits


def store_hits(requests: Requests, blocks: int) -> int:
    """As an engine does: find the stored prefix, get it, and put the rest."""
    hits = 0
    with temporary_store("--memory", str(blocks * len(BLOCK))) as socket, Store(socket) as store:
        for keys in requests:
            length = store.longest_prefix(keys)
            hits += store.get_many(keys[:length]).count(BLOCK)
            store.put_many(keys[length:], [BLOCK] * (len(keys) - length))
    return hits


def report(path: str, sizes: list[int] | None) -> None:
    requests = read(path)
    total, distinct = sum(map(len, requests)), len({key for keys in requests for key in keys})
    print(f"{len(requests):,} requests for {total:,} blocks, {distinct:,} of them distinct")
    print(f"a hit is a block within the stored prefix; at most {lru_hits(requests, distinct) / total:.2%} can hit")
    print(f"{'pool, in blocks':>16}{'lowland':>10}{'LRU':>10}")
    for blocks in sizes or sorted({max(round(distinct * share), LEAST_BLOCKS) for share in SHARES}):
        print(
            f"{blocks:16,}{store_hits(requests, blocks) / total:10.2%}{lru_hits(requests, blocks) / total:10.2%}",
            flush=True,
        )
