"""With `--cuda`: the parts of Inductor that go to NVIDIA's driver or to CUDA's allocator directly."""

from typing import Any

import torch

from lowland.device.settings import simulated_gpu


def _empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def allocate_through_dispatcher(guards: Any) -> None:
    if simulated_gpu():
        vars(torch._C._dynamo.guards).update(_empty_strided_cuda=_empty_strided)


def skip_graphs(utils: Any) -> None:
    """`mode="reduce-overhead"` keeps its tensors in checkpoints of CUDA's allocator."""
    if simulated_gpu():
        utils.check_lowering_disable_cudagraph = lambda *arguments, **keywords: "lowland runs cuda on the CPU"
