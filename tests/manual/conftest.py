import contextlib
import tempfile
from pathlib import Path

import pytest

from .desk import Desk


@pytest.fixture
def desk():
    with contextlib.ExitStack() as stack:
        # Not tmp_path, which can be too long for the address of a socket.
        yield Desk(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="manual-"))), stack)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A command of the manual runs the cluster's long fault test, and once is enough."""
    if any("LOWLAND_CLUSTER_ROUNDS" in item.name for item in items):
        repeats = [item for item in items if "test_cluster_faults.py::test_no_fault" in item.nodeid]
        config.hook.pytest_deselected(items=repeats)
        items[:] = [item for item in items if item not in repeats]
