"""Limits on the memory of a device's tensors: the chip's own size, and the fraction that a program allows itself."""

import torch

from lowland.device import capacity, settings, shim
from lowland.settings import is_switched_on, text_of

_fractions: dict[int, float] = {}


def enforced_bytes() -> int | None:
    """The size of the card, if it is to be enforced."""
    if shim.label != "npu" or not is_switched_on("LOWLAND_ENFORCE_MEMORY"):
        return None
    if text_of("LOWLAND_DEVICE_GIB"):
        return capacity.total_bytes()
    if (chip := settings.soc()).version // 10 not in (22, 25):
        raise ValueError(
            f"LOWLAND_ENFORCE_MEMORY is on, but the size of {chip.name} is not known: set LOWLAND_DEVICE_GIB"
        )
    return (32 if chip.name == "Ascend910B4" else 64) << 30


def _checked(fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}; expected 0 to 1")
    return fraction


def fraction_in(options: str) -> float | None:
    """Of the allocator's options, such as `a:1,b:2`. The others tune a pool that lowland does not have."""
    for name, _, value in (option.partition(":") for option in options.split(",")):
        if name.strip().lower() == "per_process_memory_fraction":
            try:
                return _checked(float(value))
            except ValueError:
                raise ValueError(f"per_process_memory_fraction is {value.strip()!r}; expected 0 to 1") from None
    return None


def fraction_of(index: int) -> float:
    return _fractions.get(index, 1.0)


def set_fraction(fraction: float, index: int) -> None:
    """All of it is no limit, unless the card's size is enforced: the host may have more than a device reports."""
    _fractions[index], size = _checked(fraction), enforced_bytes()
    if fraction < 1:
        size = int(fraction * (size or torch._C._accelerator_getMemoryInfo(index)[1]))
    shim.limit_memory(index, 2**63 - 1 if size is None else size)


def asked_fraction() -> float | None:
    """For every device at its start, or None if the environment asks for no limit."""
    if shim.label != "npu":
        return None
    fraction = fraction_in(text_of("PYTORCH_NPU_ALLOC_CONF"))
    return 1.0 if enforced_bytes() and fraction is None else fraction
