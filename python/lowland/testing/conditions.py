"""Decorators that skip a test, decided when it runs."""

import functools
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowland.device import soc
from lowland.device.npu.utils import _is_gte_cann_version

Decorator = Callable[[Any], Any]


def _skip_when(reason_to_skip: Callable[[], str | None]) -> Decorator:
    def decorate(test: Any) -> Any:
        if isinstance(test, type):
            test.setUp = decorate(test.setUp)  # type: ignore[attr-defined]
            return test

        @functools.wraps(test)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if reason := reason_to_skip():
                raise unittest.SkipTest(reason)
            return test(*arguments, **keywords)

        return checked

    return decorate


def _chip_family() -> str:
    name = soc().name
    return name[: 9 if name.startswith("Ascend950") else 12 if name.startswith("Ascend910_") else 10]


def SupportedDevices(supported_devices: Sequence[str]) -> Decorator:
    """With LOWLAND_SOC unset lowland stands in for every chip, and this skips nothing."""

    def reason() -> str | None:
        if not soc().chosen or _chip_family() in supported_devices:
            return None
        return f"Only run on {supported_devices!r}, current device is {_chip_family()}."

    return _skip_when(reason)


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Decorator:
    def reason() -> str | None:
        npu = torch.get_device_module("npu")
        count = npu.device_count() if npu.is_available() else 0
        return f"needs {npu_number_needed} npu devices, and there are {count}" if count < npu_number_needed else None

    return _skip_when(reason)


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Decorator:
    return _skip_when(lambda: None if _is_gte_cann_version(base_version, module) else f"needs {module} {base_version}")
