"""Reports calls of PyTorch's own functions with a dtype that Ascend's documents do not give them."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lowland.check import watch
from lowland.check.findings import WARNING, calling_line, is_ours
from lowland.check.limits import note_on
from lowland.device import shim
from lowland.device.tensors import dtype_name

_USUAL = (torch.float32, torch.float16, torch.bfloat16)
_CAST_SOURCE = "Ascend/pytorch, torch_npu/csrc/aten/common/ToKernelNpu.cpp"


@functools.cache
def lacking_dtypes() -> dict[Any, tuple[str, list[str], str]]:
    """By function: its name, the dtypes, and the source. A tensor's method goes by the function of its name."""
    table: dict[Any, tuple[str, list[str], str]] = {}
    for line in Path(__file__).with_suffix(".tsv").read_text().splitlines():
        if line[0] != "#":
            name, dtypes, page = line.split("\t")
            path = name.removeprefix("torch.")
            methods = [getattr(Tensor, each, None) for each in (path, f"{path}_", f"__{path}__")]
            row = name, dtypes.split(), f"Ascend/pytorch, docs/zh/api/native_api/pytorch_2-13-0/{page}"
            table |= dict.fromkeys(filter(callable, [operator.attrgetter(path)(torch), *methods]), row)
    return table


def _warn(kind: str, name: str, message: str, source: str) -> None:
    if watch.current and not is_ours(sys._getframe(2).f_code.co_filename):
        notes = [note_on(source)]
        watch.current.report(kind, calling_line(), message, severity=WARNING, subject=name, notes=notes, operator=name)


def _only_casts(function: Callable[..., Any], others: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    names_device = "device" in keywords or (bool(others) and not isinstance(others[0], torch.dtype))
    return function is Tensor.double or (function is Tensor.to and not names_device)


class DtypeCheck(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if function is Tensor.unflatten:  # which torch.compile cannot trace under a mode
            function = torch.unflatten
        result = function(*arguments, **(keywords or {}))
        if torch.compiler.is_compiling() or not arguments:
            return result
        first = arguments[0][0] if isinstance(arguments[0], list | tuple) and arguments[0] else arguments[0]
        if not shim.is_npu(first):
            return result
        if _only_casts(function, arguments[1:], keywords or {}) and result.dtype is torch.float64 is not first.dtype:
            _warn("differs-on-ascend", "to", "Ascend gives float32 for this cast to float64", _CAST_SOURCE)
        elif first.dtype not in _USUAL:
            name, dtypes, source = lacking_dtypes().get(function, ("", [], ""))
            if dtype_name(first.dtype) in dtypes:
                _warn("operator-dtype", name, f"{name} is not documented for {dtype_name(first.dtype)}", source)
        return result
