"""`torch.npu.aclnn`, whose one switch is `torch.npu.conv.allow_hf32` under another name."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from lowland.device.npu.options import conv


@contextlib.contextmanager
def flags(allow_hf32: bool = True) -> Iterator[None]:
    before, conv.allow_hf32 = conv.allow_hf32, allow_hf32
    try:
        yield
    finally:
        conv.allow_hf32 = before


class _Module(ModuleType):
    allow_hf32 = property(lambda _: conv.allow_hf32, lambda _, allowed: setattr(conv, "allow_hf32", allowed))


sys.modules[__name__].__class__ = _Module
