from lowland.testing.conditions import SkipIfNotGteCANNVersion, SupportedDevices
from lowland.testing.tensors import (
    create_common_tensor,
    create_dtype_tensor,
    freeze_rng_state,
    get_npu_device,
    set_npu_device,
)

__all__ = [
    "SkipIfNotGteCANNVersion",
    "SupportedDevices",
    "create_common_tensor",
    "create_dtype_tensor",
    "freeze_rng_state",
    "get_npu_device",
    "set_npu_device",
]
