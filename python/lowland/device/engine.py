"""The autograd engine of a process whose accelerator is npu."""

from typing import Any

import torch
from torch.autograd import Variable

from lowland.device import shim


class _Engine(torch._C._ImperativeEngine):
    """Runs the backward pass on the caller's thread, as for CPU tensors, so that a process may fork after one."""

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        shim.prepare_autograd_engine()
        was_enabled = torch._C._is_multithreading_enabled()
        torch._C._set_multithreading_enabled(False)
        try:
            return super().run_backward(*arguments, **keywords)
        except RuntimeError as error:
            # The engine asserts that a node on an accelerator has a stream, and looks for one only on npu.
            if (
                shim.label == "npu"
                and torch.cuda.is_initialized()
                and "INTERNAL ASSERT" in str(error)
                and "_stream" in str(error)
            ):
                raise RuntimeError(
                    "a backward pass reached a tensor on cuda, but PyTorch differentiates on one accelerator only, "
                    "and this program has chosen npu. Move the tensor to npu, or leave out `import torch_npu`"
                ) from error
            raise
        finally:
            torch._C._set_multithreading_enabled(was_enabled)


def install() -> None:
    Variable._execution_engine = _Engine()
