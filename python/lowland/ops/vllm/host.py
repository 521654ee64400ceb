"""The operators that concern the host: printing, devices' numbers, and the host's memory."""

import os

from torch import Tensor

from lowland.device.npu.devices import device_index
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
    index, listed = device_index(user_device_id), os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return index if listed is None else int(listed.split(",")[index])
