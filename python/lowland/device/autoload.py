"""Decides, as `torch` or `torch_npu` is imported, whether npu becomes the accelerator."""

import functools
import importlib
import os
import sys
import warnings

from lowland.device import asking, device_count, register
from lowland.device.settings import simulated_gpu
from lowland.imports import after_import, before_import


def _half_imported() -> list[str]:
    """Those of lowland's modules that are importing PyTorch, the outermost first."""
    return [
        name
        for name, module in list(sys.modules.items())
        if name.startswith("lowland.") and getattr(getattr(module, "__spec__", None), "_initializing", False)
    ]


@functools.cache
def _register_as_cuda() -> None:
    register()
    after_import(
        next(iter(_half_imported()), __name__), lambda _: importlib.import_module("lowland.distributed.nccl").register()
    )


def _machine_has_gpu() -> bool:
    import torch

    if torch.version.cuda:  # judged by the driver's files, as asking it would start a thread
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
        return not is_hidden and any(map(os.path.exists, ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")))
    accelerator = torch._C._accelerator_getAccelerator()
    return accelerator is not None and accelerator.type != "npu"


@functools.cache
def _register_unasked() -> bool:
    """The program may never want the device, so this does not fail. If it does want it, it gets the error then."""
    from lowland.device import registration

    try:
        if device_count() and (not _machine_has_gpu() or asking.program_asks()):
            registration.register(retry=False)
            return True
    except (RuntimeError, ValueError) as error:
        warnings.warn(f"the npu device is not available: {error}", stacklevel=2)
    registration.offer()
    return False


def load() -> None:
    """The entry point that `import torch` calls."""
    if simulated_gpu():
        return _register_as_cuda()
    if "torch_npu" in sys.modules:  # it is what imports PyTorch
        return
    # torch_npu takes its names from modules that might be the half-imported ones.
    if _register_unasked() and not _half_imported():
        importlib.import_module("torch_npu")


def on_import_by_name() -> None:
    if simulated_gpu():
        raise ModuleNotFoundError("No module named 'torch_npu': with --cuda there is no npu", name="torch_npu")
    if not asking.import_is_a_probe():
        register()
    elif not _register_unasked():
        before_import("torch_npu", lambda: not asking.import_is_a_probe(), register)
