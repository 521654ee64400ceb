"""The operators that concern the host: printing, devices' numbers, and the host's memory."""

from torch import Tensor

from lowland.device.npu.devices import device_index
from lowland.device.settings import physical_ids
from lowland.ops.declaration import operator


@operator(namespace="_C_ascend")
def device_print(msg: str) -> None:
    print(msg, flush=True)


@operator(namespace="_C_ascend", opaque=True)
def device_print_tensor(tensor: Tensor) -> None:
    if not tensor.is_meta:
        print(tensor, flush=True)


@operator(namespace="_C_ascend")
def get_physical_device_id(user_device_id: int) -> int:
    return physical_ids()[device_index(user_device_id)]


@operator(namespace="_C_ascend", opaque=True)
def register_pinned_host_mmap(x: Tensor) -> None:
    """A card needs the host's pages locked before it copies to them. Both back ends here copy to any."""


@operator(namespace="_C_ascend", opaque=True)
def unregister_pinned_host_mmap(x: Tensor) -> None:
    """Nothing was locked."""
