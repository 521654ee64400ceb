"""lowland under the name of Huawei's PyTorch adapter."""

import torch as _torch

import lowland.device as _device

_device.register()
npu = _torch.npu
npu.publish_as(f"{__name__}.npu")

# Each release of torch_npu carries the number of the PyTorch that it is for.
__version__ = _torch.__version__.partition("+")[0]
