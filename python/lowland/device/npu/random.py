"""Each device has its own default generator. Seeding does not count as a use of the device."""

from collections.abc import Iterable

import torch

from lowland.device import register, settings, shim
from lowland.device.npu.devices import Device, device_count, device_index


def _generator(device: Device = None) -> torch.Generator:
    index = device_index(device)
    return shim.default_generator(index)


def generators() -> tuple[torch.Generator, ...]:
    register()
    return tuple(map(shim.default_generator, range(device_count())))


def manual_seed(seed: int) -> None:
    register()
    shim.default_generator(shim.current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    register()
    # Until first use, the program may still change how many devices are visible.
    for index in range(shim.device_count() if shim.started() else settings.MAX_DEVICE_COUNT):
        shim.default_generator(index).manual_seed(int(seed))


def seed() -> None:
    manual_seed(torch.Generator().seed())


def seed_all() -> None:
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    return _generator().initial_seed()


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    _generator(device).set_state(new_state.contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
