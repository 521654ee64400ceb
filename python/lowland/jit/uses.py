"""What a compiled kernel may do with each of its parameters."""

from __future__ import annotations

from typing import NamedTuple

from lowland._core import compiler
from lowland.jit.slots import Slot, parameters_with


class Uses(NamedTuple):
    """Positions among the kernel's parameters. A tuple counts if any of its items does."""

    needed: tuple[int, ...]  # programs pass any tensor at hand for the others
    read: tuple[int, ...]
    written: tuple[int, ...]
    writes_elsewhere: bool  # through an address that was loaded or made from an integer, and may lie in any tensor
    reads_elsewhere: bool

    @classmethod
    def of(cls, builder: compiler.Builder, slots: list[Slot]) -> Uses:
        each, elsewhere = builder.memory_uses()

        def having(use: int) -> tuple[int, ...]:
            return parameters_with(sum(1 << at for at, uses in enumerate(each) if uses & use), slots)

        return cls(
            having(compiler.USE_VALUE),
            having(compiler.USE_READS),
            having(compiler.USE_WRITES),
            bool(elsewhere & compiler.USE_WRITES),
            bool(elsewhere & compiler.USE_READS),
        )
