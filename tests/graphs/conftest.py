import pytest
import torch
import torch_npu  # noqa: F401


@pytest.fixture
def captured():
    """Captures a function, and returns its graph and its results."""

    def capture(function, **options):
        graph = torch.npu.NPUGraph()
        with torch.npu.graph(graph, **options):
            results = function()
        return graph, results

    return capture
