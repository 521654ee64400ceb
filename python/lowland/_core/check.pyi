from collections.abc import Callable
from typing import Any

from lowland._core.compiler import Builder

RACES: int
NON_FINITE: int
WIDE_REMAINDERS: int

class Plan:
    def run(
        self,
        reaches: tuple[tuple[Any, ...] | None, ...],
        program_count: int,
        search: Callable[[int], bytes | None],
        launch: Callable[[int], None],
        findings: list[Any],
        /,
    ) -> None:
        """Calls `launch` with the kernel's last argument, and appends to `findings` even if that raises."""

def instrument(builder: Builder, checks: int, /) -> Plan: ...
def estimate_buffer(
    builder: Builder, multibuffers: bool, holds_unrolled: bool, /
) -> tuple[int, int, list[tuple[int, int, tuple[int, ...], int, int]]]:
    """The peak's bytes and site, and each tile's site, dtype, shape, bytes and copies."""
