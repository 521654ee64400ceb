"""Where a kernel runs, by the device that its memory is on."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from lowland import device as npu
from lowland.device import shim
from lowland.settings import is_switched_on


class Place(NamedTuple):
    """Where a kernel runs. The launcher reads these fields by position."""

    npu: bool
    cuda: bool
    ordinal: int = 0
    stream_of: Callable[[int], int] | None = None
    is_out_of_reach: bool = False  # host memory with --cuda, which a kernel may use only if it is pinned


class Memo(dict[Any, Any]):
    """A dictionary that fills itself, so that the launcher calls Python only for what it has not seen."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self.find = find

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self.find(key))


def _torch_stream() -> Callable[[int], int] | None:
    """Memory from another library is launched on the default stream, unless PyTorch is using the GPU."""
    torch = sys.modules.get("torch")
    return getattr(torch._C, "_cuda_getCurrentRawStream", None) if torch and torch.cuda.is_initialized() else None


def _npu_place(index: int) -> Place:
    backing = npu.backing_device(index)
    if backing.type != "cuda":
        return Place(npu=True, cuda=False)
    sys.modules["torch"].cuda.init()
    return Place(True, True, backing.index, _torch_stream())


def _place_of_device(device: Any) -> Place:
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda", "npu"):
        raise ValueError(f"a kernel cannot use a tensor on {str(device)!r}: move it to cpu, cuda or npu")
    if shim.label == "cuda":  # upstream's interpreter takes host memory
        return _interned[Place(False, False, is_out_of_reach=kind == "cpu" and not is_switched_on("TRITON_INTERPRET"))]
    if kind == "npu":
        return _interned[_npu_place(int(index or 0))]
    return _interned[Place(False, True, int(index or 0), _torch_stream()) if kind == "cuda" else Place(False, False)]


_interned = Memo(lambda place: place)
PLACES = Memo(_place_of_device)


def default_device() -> str:
    """For a kernel that is given no tensor: the accelerator that the program is using, or the CPU."""
    torch = sys.modules.get("torch")
    if torch and (shim.label == "cuda" or (torch.cuda.is_initialized() and not shim.started())):
        return f"cuda:{torch.cuda.current_device()}"
    return (
        f"npu:{torch.npu.current_device()}" if torch and hasattr(torch, "npu") and torch.npu.is_available() else "cpu"
    )


def default_place() -> Place:
    return PLACES[default_device()]


def on_stream(handle: int | None) -> contextlib.AbstractContextManager[Any]:
    """Launches inside go to this CUDA stream, if one is given."""
    torch = sys.modules.get("torch")
    if handle is None or (not handle and not torch):
        return contextlib.nullcontext()
    if not torch:
        raise NotImplementedError("a launch on another stream than the default needs PyTorch")
    return torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream())
