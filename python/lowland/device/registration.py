"""What happens on import. It must cost a program that never uses the device nothing but a few names."""

import contextlib
import os
import threading

import torch

from lowland._core import device as native
from lowland.device import npu, overrides, patches

SUPPORTED_MINOR_VERSIONS = range(11, 14)

_lock = threading.RLock()
_all_operators = torch.library.Library("_", "IMPL")


def _keys(name: str) -> int:
    return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()


def _key(name: str) -> tuple[int, int]:
    return int(getattr(torch._C.DispatchKey, name)), _keys(name)


def _start() -> None:
    from lowland.device import startup

    startup.start()


def _machine_has_gpu() -> bool:
    if torch.version.cuda:  # judged by the driver's files, as asking CUDA would initialise it
        return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
    return torch._C._accelerator_getAccelerator() is not None


def _try_to_pin() -> None:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        with contextlib.suppress(RuntimeError):
            torch.empty(0, device="cpu", pin_memory=True)
        with contextlib.suppress(RuntimeError):
            torch.empty_strided((0,), (1,), device="cpu", pin_memory=True)


def _install() -> None:
    major, minor = (int(part) for part in torch.__version__.split(".")[:2])
    if major != 2 or minor not in SUPPORTED_MINOR_VERSIONS:
        first, last = SUPPORTED_MINOR_VERSIONS[0], SUPPORTED_MINOR_VERSIONS[-1]
        raise RuntimeError(f"the npu device needs PyTorch 2.{first} to 2.{last}, not {torch.__version__}")
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise RuntimeError(f"PyTorch has room for one outside device, and {taken!r} has taken it")
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        sample = torch.empty(7, 11, dtype=torch.float32, device="cpu")[1:, 2:]
    native.install(
        minor_version=minor,
        sample=sample,
        sample_keys=torch._C._dispatch_keys(sample).raw_repr(),
        cpu=_key("CPU"),
        cuda=_key("CUDA"),
        npu=_key("PrivateUse1"),
        dense_keys=_keys("Dense"),
        python_keys=_keys("Python") | _keys("PythonTLSSnapshot"),
        machine_has_gpu=_machine_has_gpu(),
        start=_start,
    )
    if not _machine_has_gpu():
        native.note_pinning_sites(_try_to_pin, False)  # a yes would be the device's first use
        native.note_pinning_sites(sample.is_pinned, True)


def register() -> None:
    with _lock:
        if getattr(torch, "npu", None) is npu:
            return
        _install()
        torch.utils.rename_privateuse1_backend("npu")
        torch._register_device_module("npu", npu)
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
        patches.apply()
        overrides.watch()
        npu.publish_as("torch.npu")
        _all_operators.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
