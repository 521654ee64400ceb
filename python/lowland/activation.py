"""Puts lowland behind the Ascend import names, for this process and its children."""

import importlib
import os
import sys

COMPAT_FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "compat")


def export_to_children() -> None:
    inherited = os.environ.get("PYTHONPATH")
    others = [entry for entry in inherited.split(os.pathsep) if entry != COMPAT_FOLDER] if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([COMPAT_FOLDER, *others])
    # Libraries such as DeepSpeed insist on a folder for CANN, and take it that nothing in it can be built against.
    os.environ.setdefault("ASCEND_HOME_PATH", COMPAT_FOLDER)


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


def activate() -> None:
    """Make `import triton`, `import torch_npu` and the other Ascend names give lowland's, here and in children.

    Raises RuntimeError, and changes nothing, if one of them is already imported from elsewhere.
    """
    _refuse_rival_imports()
    export_to_children()
    sys.path[:] = [COMPAT_FOLDER, *(entry for entry in sys.path if entry != COMPAT_FOLDER)]
    # PyTorch loads device back ends as it is imported, and has missed this one.
    if "torch" in sys.modules and os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") == "1":
        importlib.import_module("lowland.device.autoload").load()
