"""`pytest --lowland` runs a project's tests with the Ascend import names in place."""

import pytest

import lowland
from lowland.device.settings import simulated_gpu


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lowland")
    group.addoption(
        "--lowland",
        action="store_true",
        help="make triton, torch_npu and memcache_hybrid lowland's, here and in child processes",
    )
    group.addoption(
        "--lowland-cuda",
        action="store_true",
        help="also run the cuda device on the CPU, as `lowland run --cuda` does; LOWLAND_CUDA may name the GPU",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The last moment before a project's conftest.py, which may import those names."""
    options = early_config.known_args_namespace
    if not (options.lowland or options.lowland_cuda):
        return
    try:
        lowland.activate(cuda=options.lowland_cuda)
    except ValueError as error:
        raise pytest.UsageError(error) from error
    except RuntimeError as error:
        raise pytest.UsageError(
            f"--lowland came after another pytest plugin's imports; use `lowland run -m pytest`. {error}"
        ) from error


def pytest_report_header(config: pytest.Config) -> list[str]:
    if gpu := simulated_gpu():
        return [f"lowland {lowland.__version__} runs cuda on the CPU, as {gpu.name}"]
    return [f"lowland {lowland.__version__} provides the Ascend import names"] if config.getoption("lowland") else []
