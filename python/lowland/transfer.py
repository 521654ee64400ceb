"""`torch_npu.contrib.transfer_to_npu`: a program written for CUDA gets the npu device.

The npu device may itself live on a GPU, and PyTorch may have no CUDA at all. So what a name means depends on who asks:
the program gets the npu, while lowland and PyTorch's own modules keep the real CUDA.
"""

import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
import torch.utils._device

from lowland import profiler
from lowland.device import npu

_DEVICE_KEYWORDS = "device", "device_type", "device_id", "device_ids", "output_device", "map_location", "backend"
_FACTORIES = (
    "arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided eye full "
    "full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint "
    "randint_like randn randn_like randperm scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor tril_indices "
    "triu_indices zeros zeros_like"
)
_RENAMED = {"cuda": "npu", "nccl": "hccl"}
_NAME = re.compile(r"\b(cuda|nccl)\b")


def _caller() -> str:
    """The module whose code called the function that is asking."""
    frame = sys._getframe(1).f_back
    return f"{frame.f_globals.get('__name__', '') if frame else ''}."


def _renamed(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("npu", value.index) if value.type == "cuda" else value
    if isinstance(value, str):
        return _NAME.sub(lambda found: _RENAMED[found[0]], value) if _NAME.search(value) else value
    if type(value) is dict:
        return {key: _renamed(item) for key, item in value.items()}
    return [_renamed(item) for item in value] if type(value) is list else value


def _translating(function: Callable[..., Any], positions: slice) -> Callable[..., Any]:
    """`positions` are where a device may stand among the arguments; elsewhere "cuda" could be a file's name."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        if _caller().startswith(("lowland.", "torch.cuda.")):
            return function(*args, **kwargs)
        values = list(args)
        values[positions] = map(_renamed, args[positions])
        kwargs |= {name: _renamed(kwargs[name]) for name in _DEVICE_KEYWORDS if name in kwargs}
        return function(*values, **kwargs)

    if hasattr(function, "cache_clear"):
        vars(translated)["cache_clear"] = function.cache_clear
    return translated


def _translate(owner: Any, names: str, positions: slice = slice(0, 0)) -> None:
    for name in names.split():
        setattr(owner, name, _translating(getattr(owner, name), positions))


def _translating_class(original: type) -> type:
    """Makes and recognises instances of `original`, which may be a type of C that cannot be patched."""

    class Maker(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not made:
                return super().__call__(*args, **kwargs)
            return original(*map(_renamed, args), **_renamed(kwargs))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original) if cls is made else super().__instancecheck__(value)

    made = Maker(original.__name__, (original,), {"__module__": original.__module__})
    return made


def _redirect(module: types.ModuleType, replacements: dict[str, Any]) -> None:
    insiders, shown = ("lowland.", "torch.", "importlib."), dict(replacements)

    class Redirected(type(module)):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name in shown and not _caller().startswith(insiders):
                return shown[name]
            return super().__getattribute__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            """The program's own patch changes what it sees. mock.patch undoes one by assigning the real function."""
            if name in shown and not _caller().startswith(insiders):
                shown[name] = replacements[name] if value is vars(self).get(name) else value
            else:
                super().__setattr__(name, value)

    module.__class__ = Redirected


def _counterparts(cuda_module: types.ModuleType, npu_module: types.ModuleType) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in vars(npu_module).items():
        if name.startswith("_") or not hasattr(cuda_module, name):
            continue
        if value is npu.Stream or value is npu.device:
            found[name] = _translating_class(value)
        elif isinstance(value, types.FunctionType):
            found[name] = _translating(value, slice(None))
        else:
            found[name] = value
    return found


def _is_cuda(tensor: torch.Tensor) -> bool:
    kind = tensor.device.type
    return kind == "cuda" or (kind == "npu" and not _caller().startswith(("lowland.", "torch.")))


def _cuda(self: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
    return self.npu(_renamed(device), *args, **kwargs)


@functools.cache
def transfer_to_npu() -> None:
    # `with torch.device(...)` finds the factories by identity, so it must have seen the originals.
    torch.utils._device._device_constructors()
    first, second = slice(0, 1), slice(1, 2)
    _translate(torch, _FACTORIES)
    _translate(torch.fft, "fftfreq rfftfreq")
    _translate(torch, "set_default_device get_device_module", first)
    _translate(torch, "load", second)
    _translate(torch.Tensor, "new_empty new_empty_strided new_full new_ones new_tensor new_zeros")
    _translate(torch.Tensor, "to", second)
    _translate(torch.nn.Module, "to to_empty", second)
    for owner in (torch.autocast, torch.amp.GradScaler, torch.utils._device.DeviceContext):
        _translate(owner, "__init__", second)
    _translate(torch.amp, "custom_fwd custom_bwd")
    _translate(torch.nn.parallel.DistributedDataParallel, "__init__", second)
    _translate(torch.distributed, "init_process_group", first)
    _translate(torch.distributed, "new_group", slice(2, 3))
    _translate(torch.distributed.device_mesh, "init_device_mesh", first)
    _translate(torch.distributed.device_mesh.DeviceMesh, "__init__", second)
    torch.distributed.init_device_mesh = torch.distributed.device_mesh.init_device_mesh
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)  # type: ignore[attr-defined]

    torch.Tensor.cuda = torch.nn.Module.cuda = _cuda  # type: ignore[method-assign]
    torch.Tensor.is_cuda = property(_is_cuda)  # type: ignore[assignment]
    torch.Generator = _translating_class(torch.Generator)  # type: ignore[misc, assignment]
    for cuda_module, npu_module in ((torch.cuda, npu), (torch.cuda.amp, npu.amp)):
        _redirect(cuda_module, _counterparts(cuda_module, npu_module))
    _redirect(torch.distributed, {"is_nccl_available": lambda: True})
    _redirect(torch.jit, {"script": lambda function, *args, **kwargs: function})
    _redirect(torch.profiler, {"profile": profiler.profile})
