"""`pytest --lowland` in another project. The manual's `pip install .` test shows that an install registers it."""

import os
import subprocess
import sys

import pytest

from lowland.activation import COMPAT_FOLDER

KERNEL_TEST = """
import subprocess, sys
import numpy, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1)

def test_kernel():
    fill[(1,)](x := numpy.zeros(8, numpy.int32))
    assert x.all()

def test_child():
    subprocess.run([sys.executable, "-c", "import triton.backends.ascend"], check=True)
"""


@pytest.fixture
def project(tmp_path):
    """Runs pytest on some files, where another triton is installed and nothing is activated."""
    inherited = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != COMPAT_FOLDER]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *inherited]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    (tmp_path / "site").mkdir()
    (tmp_path / "site/triton.py").write_text("is_upstream = True")

    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "pytest", "-p", "lowland.pytest_plugin", "-W", "error", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [(["--lowland"], ""), ([], "addopts = --lowland"), (["--lowland", "-p", "xdist.plugin", "-n", "1"], "")],
    ids=["option", "addopts", "xdist"],
)
def test_conftest_tests_and_children_get_the_names(project, arguments, settings):
    files = {"conftest.py": "import triton.language", "test_a.py": KERNEL_TEST, "pytest.ini": f"[pytest]\n{settings}"}
    done = project(files, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed" in done.stdout and "provides the Ascend import names" in done.stdout


def test_nothing_changes_without_the_option(project):
    done = project(
        {"test_a.py": "import sys, triton\ndef test(): assert triton.is_upstream and 'torch' not in sys.modules"}
    )
    assert done.returncode == 0 and "provides" not in done.stdout, done.stdout + done.stderr


def test_a_plugin_that_imported_another_triton_is_a_usage_error(project):
    done = project({"site/early.py": "import triton", "test_a.py": KERNEL_TEST}, "-p", "early", "--lowland")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "lowland run -m pytest" in done.stderr and "site/triton.py" in done.stderr


def test_a_program_that_imported_lowland_first_gets_no_warning():
    """pytest wants to rewrite the assertions of each plugin's package, and warns if it comes too late."""
    program = "import lowland, pytest; raise SystemExit(pytest.main(['-W', 'error', '-p', 'lowland', '--markers']))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
