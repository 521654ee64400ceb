"""Copies between bare addresses, as Ascend's `acl.rt` makes them."""

import ctypes

from lowland.device.npu.devices import synchronize
from lowland.device.settings import backend

SUCCESS, INVALID_PARAMETER = 0, 100000


def memcpy(target: int, room: int, source: int, count: int, kind: int) -> int:
    """Gives 0 or an ACL error code. `kind` says where the two addresses are, which they also tell themselves."""
    if not (target > 0 and source > 0 and 0 <= count <= room and kind in range(5)):
        return INVALID_PARAMETER
    synchronize()
    if backend() == "cpu":
        ctypes.memmove(target, source, count)
        return SUCCESS
    failed = ctypes.CDLL("libcuda.so.1").cuMemcpy(*map(ctypes.c_uint64, (target, source, count)))
    return INVALID_PARAMETER if failed else SUCCESS
