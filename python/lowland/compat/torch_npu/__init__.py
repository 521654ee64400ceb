"""lowland under the name of Huawei's PyTorch adapter."""

import os as _os

import torch as _torch

import lowland.device as _device
import lowland.distributed as _hccl
import lowland.ops.library as _library
from lowland.ops.attention import npu_fusion_attention as npu_fusion_attention
from lowland.ops.dtype_codes import ACL_CODES as _ACL_CODES
from lowland.ops.formats import Format as Format
from lowland.ops.formats import get_npu_format as get_npu_format
from lowland.ops.formats import npu_format_cast as npu_format_cast
from lowland.ops.formats import npu_format_cast_ as npu_format_cast_
from lowland.ops.matmul_collectives import npu_all_gather_base_mm as npu_all_gather_base_mm
from lowland.ops.matmul_collectives import npu_mm_all_reduce_base as npu_mm_all_reduce_base
from lowland.ops.matmul_collectives import npu_mm_reduce_scatter_base as npu_mm_reduce_scatter_base
from lowland.ops.quant_collectives import npu_quant_all_reduce as npu_quant_all_reduce
from lowland.ops.quant_collectives import npu_quant_reduce_scatter as npu_quant_reduce_scatter
from torch_npu import _C as _C
from torch_npu import distributed as distributed
from torch_npu import profiler as profiler

_device.register()
npu = _torch.npu
npu.publish_as(f"{__name__}.npu")

# Each release of torch_npu carries the number of the PyTorch that it is for.
__version__ = _torch.__version__.partition("+")[0]

_hccl.register()
_library.register()
globals().update(_ACL_CODES)

if _os.environ.get("TORCH_TRANSFER_TO_NPU") == "1":
    import torch_npu.contrib.transfer_to_npu
