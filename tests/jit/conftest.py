import importlib.util
import itertools

import pytest


@pytest.fixture
def module_of(tmp_path):
    """Imports the text, with `triton` and `tl` at hand on its first line."""
    numbers = itertools.count()

    def load(text):
        path = tmp_path / f"module{next(numbers)}.py"
        path.write_text("import triton, triton.language as tl\n" + text)
        specification = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        return module

    return load
