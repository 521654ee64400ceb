"""Counts the buffers that a kernel allocates itself against the chip's memories."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lowland.check.chips import Chip
from lowland.language.ascend.buffers import buffer


class ExplicitBuffers:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self._made: dict[str, dict[Any, int]] = {}  # by memory, the bytes that each call in the source takes

    def add(self, call: Any, made: buffer) -> Iterator[tuple[str, str]]:
        """Gives the memory and a message once it is over-full. All are counted, as if none took another's place."""
        memory = made.space.name if made.space else "UB"
        sizes = self._made.setdefault(memory, {})
        sizes[call] = max(made.nbytes, sizes.get(call, 0))
        limit = self.chip.memories.get(memory)
        if limit and (total := sum(sizes.values())) > limit:
            yield (
                memory,
                f"with this one, the buffers in {memory} take {total:,} bytes, and {self.chip.name} has {limit:,}",
            )
