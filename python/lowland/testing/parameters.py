"""Decorators that make one test into many, one for each dtype and storage format."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from lowland.device.tensors import dtype_name
from lowland.testing.conditions import Decorator


def _listing(attribute: str, values: tuple[Any, ...]) -> Decorator:
    if not values:
        raise RuntimeError(f"no {attribute} are given")

    def decorate(test: Any) -> Any:
        setattr(test, attribute, values)
        return test

    return decorate


def Dtypes(*dtypes: torch.dtype) -> Decorator:
    if not all(isinstance(each, torch.dtype) for each in dtypes):
        raise RuntimeError(f"expected dtypes, not {dtypes}")
    return _listing("dtypes", dtypes)


def Formats(*formats: int) -> Decorator:
    return _listing("formats", formats)


def _bound(test: Callable[..., Any], chosen: dict[str, Any]) -> Callable[..., Any]:
    """Each value goes to the parameter that has its word in its name, as `npu_format` has `format`."""
    parameters = inspect.signature(test).parameters
    given = {name: value for word, value in chosen.items() for name in parameters if word in name}
    if "device" in parameters:
        given["device"] = "npu"

    @functools.wraps(test)
    def run(self: Any) -> Any:
        return test(self, **given)

    del run.__wrapped__  # or a runner would take the parameters for fixtures
    return run


def instantiate_tests(case: type) -> type:
    for name, test in list(vars(case).items()):
        if listed := {word: getattr(test, f"{word}s") for word in ("dtype", "format") if hasattr(test, f"{word}s")}:
            delattr(case, name)
            for values in itertools.product(*listed.values()):
                suffixes = (dtype_name(each) if isinstance(each, torch.dtype) else str(each) for each in values)
                setattr(case, "_".join((name, *suffixes)), _bound(test, dict(zip(listed, values, strict=True))))
    return case
