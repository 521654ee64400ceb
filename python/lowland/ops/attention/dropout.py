"""Dropout masks of a bit an element, which a seed and an offset can make again."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.declaration import operator
from lowland.tracers import only_describes

tl: Any = lowland.language

_STEP = 256
_BLOCK_BITS = 128  # Ascend pads a mask to a multiple of this


@jit(do_not_specialize=["count"])
def _draw_bytes(mask: Any, count: Any, seed: tl.int64, offset: tl.int64, p: Any, STEP: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * STEP + tl.arange(0, STEP)
    bits = tl.zeros((STEP,), tl.int32)
    for half in tl.static_range(2):
        draws = tl.rand4x(seed, offset + 2 * at + half)
        for place in tl.static_range(4):
            bits |= (draws[place] >= p).to(tl.int32) << (4 * half + place)
    tl.store(mask + at, bits, at < count)


@operator(opaque=True)
def _npu_dropout_gen_mask(
    self: Tensor,
    size: Sequence[int],
    p: float,
    seed: int,
    offset: int,
    *,
    parallel: bool | None = True,
    sync: bool | None = None,
) -> Tensor:
    """On self's device. Each bit, lowest first, is 0 with probability p. They are not the bits that Ascend draws."""
    if not 0 <= p <= 1 or min(size, default=0) < 0:
        raise ArgumentError(f"p is {p} and size {list(size)}; expected 0 to 1, and no negative length")
    mask = self.new_empty(-(-int(math.prod(size)) // _BLOCK_BITS) * _BLOCK_BITS // 8, dtype=torch.uint8)
    if not only_describes(self):
        _draw_bytes[(-(-len(mask) // _STEP),)](mask, len(mask), _signed(seed), _signed(offset), float(p), _STEP)
    return mask


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def next_draw(device: torch.device) -> tuple[int, int]:
    """A seed and an offset from the device's generator. As on Ascend, the first after seeding are that seed and 0."""
    generator = torch.default_generator
    if device.type != "cpu":
        generator = torch.get_device_module(device).default_generators[device.index]
    # The generator has no counter, so how far it has come shows as a difference from one that is freshly seeded.
    fresh = torch.Generator(device).manual_seed(generator.initial_seed())
    now, first = (int(torch.randint(2**62, (), generator=each, device=device)) for each in (generator, fresh))
    return _signed(generator.initial_seed()), now ^ first


def bits_at(mask: Tensor, index: Tensor) -> Tensor:
    return mask[index >> 3] >> (index & 7).to(torch.uint8) & 1
