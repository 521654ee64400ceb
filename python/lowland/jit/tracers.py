"""PyTorch's tracers see operators, and a launch is none. Where a graph would leave one out, it raises."""

import functools
import sys
import types
from typing import Any

from lowland._core import launcher


def _is_inside_python_node(torch: Any) -> bool:
    """torch.jit.trace records an autograd Function whole, and the graph calls its Python again."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code is not torch.autograd.Function.apply.__code__:
        frame = frame.f_back
    return frame is not None


def refuse_tracing(name: str) -> None:
    """Inside a custom operator no tracer is at work: it has recorded the operator."""
    torch = sys.modules["torch"]
    keys = torch._C._TorchDispatchModeKey
    if torch._C._is_tracing() and not _is_inside_python_node(torch):
        tracer = "torch.jit.trace"
    elif torch._C._get_dispatch_mode(keys.PROXY) or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY):
        tracer = "make_fx or torch.export"
    else:
        return
    raise NotImplementedError(
        f"{tracer} cannot see the launch of {name}, and would leave it out of the graph: "
        "launch it inside a torch.library.custom_op"
    )


@functools.cache
def start_watching() -> None:
    """Gives the launcher two quick signs, one of which shows whenever `refuse_tracing` has something to say."""
    torch = sys.modules["torch"]
    launcher.watch_tracers(torch._C._is_tracing, vars(torch.utils._python_dispatch), "_is_in_torch_dispatch_mode")
    refuse_tracing("a kernel")  # the launch that has brought the first tensor is past its own check
