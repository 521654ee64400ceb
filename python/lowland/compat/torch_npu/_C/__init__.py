from torch._C import _storage_Use_Count as _storage_Use_Count

from lowland.device.npu.graphs import weak_ref_tensor as _weak_ref_tensor
from lowland.device.npu.options import get_option as _npu_getOption
from torch_npu._C import _distributed_c10d as _distributed_c10d

_NPUTaskGroupHandle = object  # programs name it in annotations
