"""Each device has its own default generator. Seeding does not count as a use of the device."""

from collections.abc import Iterable

import torch

from lowland._core import device as native
from lowland.device.npu.devices import Device, current_device, device_count, device_index, init

_generators: list[torch.Generator] = []
_early_seeds: dict[int | None, int] = {}  # by device; None stands for all


def create_default_generators(count: int) -> None:
    _generators.clear()
    for index in range(count):
        generator = torch.Generator(f"npu:{index}")
        early_seed = _early_seeds.get(index, _early_seeds.get(None))
        if early_seed is None:
            generator.seed()
        else:
            generator.manual_seed(early_seed)
        native.set_default_generator(generator)
        _generators.append(generator)


def generators() -> tuple[torch.Generator, ...]:
    init()
    return tuple(_generators)


def _checked(seed: int) -> int:
    return torch.Generator().manual_seed(int(seed)).initial_seed()


def manual_seed(seed: int) -> None:
    if _generators:
        _generators[current_device()].manual_seed(int(seed))
    else:
        _early_seeds[current_device()] = _checked(seed)


def manual_seed_all(seed: int) -> None:
    seed = _checked(seed)
    _early_seeds.clear()
    _early_seeds[None] = seed
    for generator in _generators:
        generator.manual_seed(seed)


def seed() -> None:
    manual_seed(torch.Generator().seed())


def seed_all() -> None:
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    return generators()[current_device()].initial_seed()


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    return generators()[device_index(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    generators()[device_index(device)].set_state(new_state.contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
