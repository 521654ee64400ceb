from typing import Any

USE_VALUE: int
USE_READS: int
USE_WRITES: int

def dialects() -> tuple[dict[str, Any], ...]: ...

class Builder:
    def __new__(cls, name: str, dialect: int = 0, text: str | None = None) -> Builder: ...
    def build(self, site: int, operation: str, operands: tuple[object, ...], /) -> int: ...
    def describe(self, value: int, /) -> tuple[int, int, tuple[int, ...], bool | int | float | None]: ...
    def mark(self) -> int: ...
    def rewind(self, mark: int, /) -> None: ...
    def text(self) -> str: ...
    def compile(
        self,
        cuda_arch: int,
        plain: bool,
        num_warps: int,
        products: str = "",
        places: tuple[tuple[bytes, int], ...] = (),
        shares_memory: bool = False,
        /,
    ) -> tuple[str, str, str, int, int]:
        """Gives the source, the optimised IR, the lowered IR, and the bytes of scratch and of shared memory."""
    def memory_uses(self) -> tuple[bytes, int]:
        """Gives the USE_ bits of each slot, and those of addresses that come from no argument."""
    def private_slots(self) -> int: ...
    def explanation(self) -> str: ...
