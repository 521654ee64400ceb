"""Puts lowland behind the Ascend import names, for this process and its children."""

import os
import sys
from pathlib import Path

COMPAT_FOLDER = str(Path(__file__).resolve().parent / "compat")


def export_to_children() -> None:
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", COMPAT_FOLDER)]
    os.environ["PYTHONPATH"] = os.pathsep.join([COMPAT_FOLDER, *others])


def activate() -> None:
    """Make `import triton`, `import torch_npu` and the other Ascend names give lowland's."""
    export_to_children()
    sys.path[:] = [COMPAT_FOLDER, *(entry for entry in sys.path if entry != COMPAT_FOLDER)]
