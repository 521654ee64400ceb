"""The small objects that calls take and give."""

from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_REPLICAS = 8
MAX_LEASE_MS = 2**32 - 1  # 49 days; a longer lease is cut to this
HOST_RANK = 0  # a rank is a donor of memory, and a host has one: its daemon


@dataclass(slots=True)
class ReplicateConfig:
    replicaNum: int = 1
    preferredLocalServiceIDs: list[int] = field(default_factory=list)


class KeyInfo:
    """A value's size and where it is. For a missing key, 0 and empty lists."""

    __slots__ = ("_addresses", "_media", "_ranks", "_size")

    def __init__(
        self, size: int = 0, medium: int | None = None, address: int = 0, ranks: Sequence[int] = (HOST_RANK,)
    ) -> None:
        self._size = size
        self._media = () if medium is None else (medium,) * len(ranks)
        self._ranks = ranks[: len(self._media)]
        self._addresses = (address,) * len(self._media)

    def size(self) -> int:
        return self._size

    def loc_list(self) -> list[int]:
        return list(self._ranks)

    def type_list(self) -> list[int]:
        return list(self._media)

    def gva_list(self) -> list[int]:
        return list(self._addresses)

    def __repr__(self) -> str:
        lists = {"loc": self._ranks, "type": self._media, "gva": self._addresses}
        places = "".join(f"{name}:{''.join(f'{item},' for item in items)} " for name, items in lists.items())
        return f"{places}blobNum:{len(self._media)}, size:{self._size}"
