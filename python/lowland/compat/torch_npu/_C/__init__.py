from lowland.device.npu.graphs import weak_ref_tensor as _weak_ref_tensor
from torch_npu._C import _distributed_c10d as _distributed_c10d
