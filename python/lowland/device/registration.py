"""Makes the device PyTorch's accelerator, for good. Its back end and number are chosen at first use."""

import importlib
import sys
import threading
from typing import Any

import torch

from lowland._core import launcher
from lowland.device import autocast, cuda, engine, npu, operators, patches, settings, shim, startup

_lock = threading.RLock()


def _to_npu(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    """This tensor on an npu device, by default the current one."""
    index = npu.devices.device_index(device)  # first, as it may be what gives the name "npu" a meaning
    return self.to(torch.device("npu", index), non_blocking=non_blocking, **options)


def _module_to_npu(self: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return self._apply(lambda tensor: _to_npu(tensor, device))


def _wait_for_collectives() -> None:
    if distributed := sys.modules.get("lowland.distributed"):
        distributed.synchronize()


def _explain_the_unknown_name() -> None:
    """PyTorch parses a device's name in C++, so its error is all that we see of `device="npu"`."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, RuntimeError) and "at start of device string: npu" in str(error):
            error.add_note("lowland: this program has not asked for the npu device. Add `import torch_npu`.")
        previous(kind, error, traceback)

    sys.excepthook = report


def offer() -> None:
    """Adds `torch.npu`, which shows no device, and `.npu()`. A program that uses either registers the device."""
    with _lock:
        if not hasattr(torch, "npu"):
            torch.npu = npu  # type: ignore[attr-defined]
            torch.Tensor.npu, torch.nn.Module.npu = _to_npu, _module_to_npu  # type: ignore[attr-defined]
            npu.publish_as("torch.npu")
            patches.apply()
            _explain_the_unknown_name()


def _install(label: str, retry: bool) -> None:
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise RuntimeError(f"PyTorch has room for one outside device, and {taken!r} has taken it")
    count = settings.device_count()
    shim.load(retry)
    shim.install(label == "cuda", count, startup.start, _wait_for_collectives)
    shim.report_host_memory(npu.memory.host_memory_info)
    shim.label = label
    launcher.test_storages(shim.storage_test)
    launcher.set_recorder(shim.launch_recorder)
    operators.register()
    engine.install()


def _register_as_cuda() -> None:
    if shim.label != "cuda":
        _install("cuda", retry=True)
        cuda.install()
        patches.patch_compile()
        torch.get_device_module.cache_clear()
        sys.modules.setdefault("torch_npu", None)  # type: ignore[arg-type]  # so that libraries do not find it


def register(retry: bool = True) -> None:
    """Without `retry`, a build of the shim that has failed before fails at once."""
    with _lock:
        if settings.simulated_gpu():
            return _register_as_cuda()
        if npu.devices.is_accelerator() and getattr(torch, "npu", None) is npu:
            return
        _install("npu", retry)
        autocast.register()
        if was_offered := hasattr(torch, "npu"):
            del torch.npu, torch.Tensor.npu, torch.nn.Module.npu  # type: ignore[attr-defined]  # PyTorch adds them
        else:
            patches.apply()
        torch.utils.rename_privateuse1_backend("npu")
        torch._register_device_module("npu", npu)
        npu.publish_as("torch.npu")
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
        torch.Tensor.npu = _to_npu  # type: ignore[attr-defined]
        torch.get_device_module.cache_clear()
    if was_offered:
        importlib.import_module("torch_npu")  # for hccl and its operators, as `import torch` would have
