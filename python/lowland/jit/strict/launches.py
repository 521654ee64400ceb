"""What Triton and CUDA ask of a launch: its options, its grid, its arguments and the GPU's resources."""

from collections.abc import Callable
from typing import Any

from lowland.device.settings import Gpu
from lowland.jit import allocator, hooks
from lowland.jit.errors import OutOfResources
from lowland.jit.host.helpers import is_power_of_two
from lowland.jit.options import Options

_MOST_THREADS = 1024
_MOST_PROGRAMS = 65535  # along the second and third axes


def check_options(options: Options, capability: int, place: str) -> None:
    for name, count in (("num_warps", options.num_warps), ("num_ctas", options.num_ctas)):
        if count and not is_power_of_two(count):
            raise AssertionError(f"{place}: {name} must be a power of 2, not {count}")
    if (options.num_ctas or 1) > 1 and capability < 90:
        raise ValueError(f"{place}: num_ctas > 1 requires NVIDIA SM90+, and the GPU is sm_{capability}")


def check_resources(kernel: Any, gpu: Gpu) -> None:
    """As the kernel is loaded, which is when Triton looks."""
    for name, need, limit in (
        ("shared memory", kernel.needs.shared_bytes, gpu.shared_memory_per_block),
        ("threads", 32 * kernel.metadata.num_warps, _MOST_THREADS),
    ):
        if need > limit:
            error = OutOfResources(need, limit, name)
            error.add_note(f"{kernel.definition}: {kernel.name}, on {gpu.name}")
            raise error
    hooks.set_observing(_check_launch, True)


def _check_argument(name: str, value: Any, place: str) -> None:
    if isinstance(value, tuple):
        for item in value:
            _check_argument(name, item, place)
    elif isinstance(value, list) or (type(value).__module__ == "numpy" and not isinstance(value, float)):
        raise TypeError(f"{place}: Triton cannot take `{name}`, an argument of type {type(value).__name__}")


def _check_launch(kernel: Any, grid: hooks.Grid, values: tuple[Any, ...]) -> Callable[[], Any]:
    if kernel.needs and all(grid):
        place = kernel.definition
        if max(grid[1:]) > _MOST_PROGRAMS:
            raise RuntimeError(f"{place}: invalid argument: CUDA takes {_MOST_PROGRAMS} programs along axes 1 and 2")
        if kernel.needs.makes_descriptors and kernel.needs.capability >= 90 and not allocator.is_set():
            raise RuntimeError(f"{place}: the kernel makes descriptors, but no allocator was set: use set_allocator")
        for param, value in zip(kernel.function.params, values, strict=True):
            if not param.is_constexpr:
                _check_argument(param.name, value, place)
    return tuple
