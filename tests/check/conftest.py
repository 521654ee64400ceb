import contextlib
import importlib.util
import itertools

import pytest

from lowland.check.launches import checking
from lowland.check.watch import Settings


@pytest.fixture
def check():
    """check(**settings) checks the rest of the test's launches, and gives a function that lists the findings."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            watch = stack.enter_context(checking(Settings(**settings)))
            return lambda: list(watch.findings.values())

        yield start


@pytest.fixture
def load_kernel(tmp_path):
    """From the text of a module to its `kernel`."""
    numbers = itertools.count()

    def load(text):
        path = tmp_path / f"module{next(numbers)}.py"
        path.write_text(text)
        specification = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        return module.kernel

    return load
