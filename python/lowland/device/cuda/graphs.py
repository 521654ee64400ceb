"""CUDA graphs, which are the npu's under other names. PyTorch's own `make_graphed_callables` runs on top of them."""

import functools

import torch

from lowland.device import shim
from lowland.device.npu import graphs


class CUDAGraph(graphs.NPUGraph):
    def __init__(self, keep_graph: bool = False, num_rng_states: int = 0) -> None:
        torch.cuda.init()

    def instantiate(self) -> None:
        """A graph is ready when its capture ends."""

    def enable_debug_mode(self) -> None:
        """`debug_dump` always works."""


@functools.cache
def _side_stream(index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(index)


class graph(graphs.graph):
    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: graphs.PoolHandle | None = None,
        stream: torch.cuda.Stream | None = None,
        capture_error_mode: str = "global",
        **annotations: object,
    ) -> None:
        super().__init__(cuda_graph, pool, capture_error_mode=capture_error_mode)
        self.cuda_graph, self.capture_stream = cuda_graph, stream or _side_stream(shim.current_device())
        self._stream = torch.cuda.stream(self.capture_stream)


def install() -> None:
    for module in (torch.cuda, torch.cuda.graphs):
        vars(module).update(CUDAGraph=CUDAGraph, graph=graph, graph_pool_handle=graphs.graph_pool_handle)
    for module in (torch._C, torch.cuda.graphs):
        vars(module).update(_cuda_isCurrentStreamCapturing=lambda: shim.is_capturing())
