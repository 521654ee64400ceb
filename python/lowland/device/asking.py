"""Whether a program asks for Ascend. Beside a GPU, npu is PyTorch's one accelerator only for such a program."""

import inspect
import os
import re
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FrameType

from lowland.settings import is_switched_on

_NPU, _CUDA = (re.compile(rf"(.*=)?{name}(:\d*)?") for name in ("npu", "cuda"))
_LOWLAND = os.path.dirname(os.path.dirname(__file__)) + os.sep
_IMPORT_MACHINERY = "importlib", "torch_npu", "lowland.device", "lowland.imports"


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _is_library(code: CodeType) -> bool:
    folders = PurePath(code.co_filename).parts
    return "site-packages" in folders or "dist-packages" in folders or code.co_filename.startswith(_LOWLAND)


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    pending = list(code.co_consts)
    for constant in pending:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, tuple | frozenset):
            pending += constant


def program_asks() -> bool:
    """By a setting, or by naming npu and not cuda, on its command line or in the files that are importing PyTorch."""
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") == "1" or is_switched_on("TORCH_TRANSFER_TO_NPU"):
        return True
    own = [frame.f_code for frame in _frames() if not _is_library(frame.f_code)]
    for words in (sys.argv[1:], {word for code in own for word in _words(code)}):
        names_npu, names_cuda = (any(map(pattern.fullmatch, words)) for pattern in (_NPU, _CUDA))
        if names_npu or names_cuda:
            return not names_cuda
    return False


def import_is_a_probe() -> bool:
    """Libraries look for devices with an `import torch_npu` inside a function, an `if` or a `try`."""
    for frame in _frames():
        if not f"{frame.f_globals.get('__name__')}.".startswith(tuple(f"{name}." for name in _IMPORT_MACHINERY)):
            position = inspect.getframeinfo(frame, context=0).positions
            return _is_library(frame.f_code) and bool(position and position.col_offset)
    return False
