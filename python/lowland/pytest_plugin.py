"""`pytest --lowland` runs a project's tests with the Ascend import names in place."""

import pytest

import lowland


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lowland").addoption(
        "--lowland",
        action="store_true",
        help="make triton, torch_npu and memcache_hybrid lowland's, here and in child processes",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The last moment before a project's conftest.py, which may import those names."""
    if not early_config.known_args_namespace.lowland:
        return
    try:
        lowland.activate()
    except RuntimeError as error:
        raise pytest.UsageError(
            f"--lowland came after another pytest plugin's imports; use `lowland run -m pytest`. {error}"
        ) from error


def pytest_report_header(config: pytest.Config) -> list[str]:
    return [f"lowland {lowland.__version__} provides the Ascend import names"] if config.getoption("lowland") else []
