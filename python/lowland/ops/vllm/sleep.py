"""The allocator of vllm-ascend's sleep mode. It reports every allocation, whose pages can then be given back."""

from collections.abc import Callable

from lowland.device.npu import pools

Handle = tuple[int, int, int, int]  # the device, the size, the address, and a handle that lowland does not need


def init_module(on_allocation: Callable[[Handle], None], on_release: Callable[[int], Handle]) -> None:
    def allocate(size: int, device: int, stream: None) -> int:
        address = pools.map_pages(size, device)
        on_allocation((device, size, address, 0))
        return address

    def free(address: int, size: int, device: int, stream: None) -> None:
        on_release(address)
        pools.unmap_pages(address, size, device)

    pools.WITHOUT_LIBRARY.update(my_malloc=allocate, my_free=free)


def python_create_and_map(device: int, size: int, address: int, handle: int) -> None:
    pools.set_resident(address, True)


def python_unmap_and_release(device: int, size: int, address: int, handle: int) -> None:
    pools.set_resident(address, False)
