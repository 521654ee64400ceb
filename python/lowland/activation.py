"""Puts lowland behind the Ascend import names, for this process and its children."""

import importlib
import os
import sys

from lowland.device import shim
from lowland.device.settings import DEFAULT_GPU, gpu_named, simulated_gpu

COMPAT_FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "compat")
PROGRAMS_FOLDER = os.path.join(os.path.dirname(COMPAT_FOLDER), "programs")


def _put_first(variable: str, folder: str, default: str = "") -> None:
    inherited = os.environ.get(variable, default)
    others = [entry for entry in inherited.split(os.pathsep) if entry != folder] if inherited else []
    os.environ[variable] = os.pathsep.join([folder, *others])


def export_to_children() -> None:
    _put_first("PYTHONPATH", COMPAT_FOLDER)
    # Libraries such as DeepSpeed insist on a folder for CANN, and take it that nothing in it can be built against.
    if not simulated_gpu():
        os.environ.setdefault("ASCEND_HOME_PATH", COMPAT_FOLDER)
        _put_first("PATH", PROGRAMS_FOLDER, os.defpath)
        os.environ["LOWLAND_PYTHON"] = sys.executable  # which those programs run


def _refuse_rival_imports() -> None:
    """A package cannot be swapped once imported: whatever imported it keeps the old one, and the two would mix."""
    for entry in os.listdir(COMPAT_FOLDER):
        name = entry.removesuffix(".py")
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and not name.startswith("_") and not os.path.realpath(origin).startswith(COMPAT_FOLDER + os.sep):
            raise RuntimeError(
                f"lowland cannot provide `{name}`, because it is already imported from {origin}. Call "
                "lowland.activate() before anything imports it (in a notebook, restart the kernel first), or start "
                "the program with `lowland run`."
            )


def ask_for_cuda(name: str | None = None) -> None:
    """Has the CPU stand in for the named GPU, or else for the one that `LOWLAND_CUDA` names, or else the default."""
    if name is not None:
        gpu_named(name, "the GPU")
    if name or not simulated_gpu():
        os.environ["LOWLAND_CUDA"] = name or DEFAULT_GPU
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "1"  # which is how PyTorch gets the device


def _refuse_rival_devices(name: str | None) -> None:
    torch = sys.modules.get("torch")
    if shim.label == "cuda":
        is_late = name is not None and gpu_named(name, "the GPU") != simulated_gpu()
    else:
        is_late = bool(torch and (hasattr(torch, "npu") or torch.cuda.is_initialized()))
    if is_late:
        raise RuntimeError(
            "lowland cannot simulate this GPU, because PyTorch already has another accelerator. Call "
            "lowland.activate(cuda=...) first (in a notebook, restart the kernel), or use `lowland run --cuda`."
        )


def activate(*, cuda: bool | str = False) -> None:
    """Make `import triton`, `import torch_npu` and the other Ascend names give lowland's, here and in children.

    With `cuda`, which may be a GPU's name such as "A100", PyTorch's `cuda` device runs on the CPU, and there is no
    `npu`. Raises RuntimeError, and changes nothing, if it comes too late for either.
    """
    _refuse_rival_imports()
    if cuda:
        name = cuda if isinstance(cuda, str) else None
        _refuse_rival_devices(name)
        ask_for_cuda(name)
    export_to_children()
    sys.path[:] = [COMPAT_FOLDER, *(entry for entry in sys.path if entry != COMPAT_FOLDER)]
    # PyTorch loads device back ends as it is imported, and has missed this one.
    if "torch" in sys.modules and os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") == "1":
        importlib.import_module("lowland.device.autoload").load()
