"""What a kernel needs of a GPU under Triton. Only Triton's own compiler knows all the shared memory that it uses, so
this counts the factors of products, and a kernel that passes may still not fit."""

import dataclasses
from typing import Any, NamedTuple

from lowland import language as tl
from lowland._core import launcher
from lowland.language.dtypes import BY_CODE
from lowland.language.values import tensor


@dataclasses.dataclass
class _Loop:
    stages: int
    depth: int  # of run-time branches and loops, inside it
    has_inner_loop: bool = False
    factors: dict[int, int] = dataclasses.field(default_factory=dict)  # the bytes of each load, in all its buffers


class _Load(NamedTuple):
    tile: tensor
    depth: int
    ahead_in: _Loop | None  # the loop that makes it several iterations ahead, each into a buffer of its own


def _is_aligned(description: tuple[Any, ...]) -> bool:
    """Whether the argument can be no cause of an address that is not a multiple of 16."""
    kind, detail, *rest = description
    if kind == launcher.TUPLE:
        return all(map(_is_aligned, rest[0]))
    if kind == launcher.CONSTANT:
        return not isinstance(detail, int) or detail < 16 or detail % 16 == 0
    return any(rest) or (kind == launcher.SCALAR and BY_CODE[detail].is_floating())


class Needs:
    def __init__(self, capability: int, warps: int, stages: int, descriptions: tuple[Any, ...]) -> None:
        self.capability, self.warps, self.stages = capability, warps, stages
        self.is_aligned = all(map(_is_aligned, descriptions))
        self.shared_bytes, self.makes_descriptors = 0, False
        self._loops: list[_Loop] = []
        self._loads: dict[int, tuple[_Load, tensor]] = {}  # by the id of a tile, which is kept alive here

    def enter_loop(self, stages: int | None, depth: int) -> None:
        for outer in self._loops:
            outer.has_inner_loop = True
        self._loops.append(_Loop(self.stages if stages is None else stages, depth))

    def leave_loop(self) -> None:
        loop = self._loops.pop()
        if not loop.has_inner_loop:
            self.shared_bytes = max(self.shared_bytes, sum(loop.factors.values()))

    def called(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, depth: int) -> None:
        loop = self._loops[-1] if self._loops and self._loops[-1].depth == depth else None
        self.makes_descriptors |= callee is tl.make_tensor_descriptor
        if callee is tl.load or (callee is tl.tensor_descriptor.load and self.capability >= 90):
            # An asynchronous copy moves at least four bytes.
            is_wide = callee is not tl.load or result.dtype.itemsize >= 4 or self.is_aligned
            self._loads[id(result)] = _Load(result, depth, loop if is_wide and self.capability >= 80 else None), result
        elif (callee is tl.trans or callee is tl.permute) and args and id(args[0]) in self._loads:
            self._loads[id(result)] = self._loads[id(args[0])][0], result
        elif callee is tl.dot:
            is_exact = kwargs.get("input_precision") == "ieee" or kwargs.get("allow_tf32") is False
            self._multiplied(args[:2], result, loop, is_exact or len(args) > 3)

    def _multiplied(self, factors: tuple[tensor, ...], product: tensor, loop: _Loop | None, is_exact: bool) -> None:
        loads = [self._loads[id(each)][0] for each in factors if id(each) in self._loads]
        sizes = {load.tile.handle: load.tile.numel * load.tile.dtype.itemsize for load in loads}
        self.shared_bytes = max(self.shared_bytes, sum(sizes.values()))
        if not loop:
            return
        for tile, depth, ahead_in in loads:
            # Hopper's and Blackwell's tensor cores still read one buffer while the others fill.
            reads_late = 90 <= self.capability < 120 and self.warps % 4 == 0 and len(product.shape) == 2
            reads_late &= product.shape[0] >= 64 and tile.dtype.itemsize <= (2 if is_exact else 4)
            buffers = max(loop.stages - 1 + reads_late, 1) if ahead_in is loop else depth < loop.depth
            loop.factors[tile.handle] = sizes[tile.handle] * buffers
