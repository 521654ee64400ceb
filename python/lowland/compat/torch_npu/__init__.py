"""lowland under the name of Huawei's PyTorch adapter."""

import functools as _functools
import importlib as _importlib

import torch as _torch

import lowland.check.watch as _check
import lowland.device.autoload as _autoload
import lowland.distributed as _hccl
import lowland.ops.library as _library
from lowland.device.formats import Format as Format
from lowland.imports import provide as _provide
from lowland.ops.dtype_codes import ACL_CODES as _ACL_CODES
from lowland.settings import is_switched_on as _is_switched_on
from torch_npu import _C as _C
from torch_npu import distributed as distributed
from torch_npu import profiler as profiler

_autoload.on_import_by_name()
npu = _torch.npu
npu.publish_as(f"{__name__}.npu")

# Each release of torch_npu carries the number of the PyTorch that it is for.
__version__ = _torch.__version__.partition("+")[0]

_hccl.register()
_provide("vllm_ascend.vllm_ascend_C", "lowland.ops.vllm.extension")
globals().update(_ACL_CODES | _library.register())
_check.check_dtypes()


def _apply_patches(patches):
    """Each is a dotted name under `torch`, and its new value."""
    for name, value in patches:
        *path, last = name.split(".")
        setattr(_functools.reduce(getattr, path, _torch), last, value)


def __getattr__(name: str) -> object:
    if name in ("atb", "contrib", "multiprocessing", "optim", "testing", "utils"):
        return _importlib.import_module(f"{__name__}.{name}")
    if name.lstrip("_").startswith("npu_"):
        raise AttributeError(f"the operator torch_npu.{name} is not built in lowland", name=name)
    raise AttributeError(f"module 'torch_npu' has no attribute {name!r}", name=name)


if _is_switched_on("TORCH_TRANSFER_TO_NPU"):
    import torch_npu.contrib.transfer_to_npu
