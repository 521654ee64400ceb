"""The entry point through which `import torch` loads `torch_npu`."""

import importlib
import sys
import warnings

from lowland.device import register


def _lowland_is_importing_torch() -> bool:
    return any(
        name.startswith("lowland.") and getattr(getattr(module, "__spec__", None), "_initializing", False)
        for name, module in list(sys.modules.items())
    )


def load() -> None:
    try:
        register()
    except RuntimeError as error:
        # The program may never want the device. If it does, `import torch_npu` raises this again.
        warnings.warn(f"the npu device is not available: {error}", stacklevel=2)
        return
    # torch_npu takes its names from modules that might be the half-imported ones.
    if not _lowland_is_importing_torch():
        importlib.import_module("torch_npu")
