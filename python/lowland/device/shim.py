"""The functions of src/torch. Until `load` replaces them, these answer for a process that has no npu device."""

from collections.abc import Callable
from typing import Any

label = "npu"


def load(retry: bool = True) -> None:
    from lowland.device import building

    globals().update({name: value for name, value in vars(building.load(retry)).items() if not name.startswith("_")})


def started() -> bool:
    return False


def current_device() -> int:
    return 0


def is_npu(value: object) -> bool:
    return False


def is_capturing() -> bool:
    return False


def as_backing(value: Any) -> Any:
    return value


def call_allocating(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)
