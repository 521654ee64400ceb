import os
import subprocess
import sys
import textwrap

import pytest
import torch_npu  # noqa: F401

import lowland.device


@pytest.fixture
def backing():
    return lowland.device.backing_device(0)


@pytest.fixture
def run_program(tmp_path):
    """Runs source text in a new process under `lowland run`, or under plain Python, and returns what it printed."""

    def run(source, *, plain=False, **variables):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(source))
        others = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if not entry.endswith("compat")]
        done = subprocess.run(
            [sys.executable, *([] if plain else ["-m", "lowland", "run"]), path],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(others)} | variables,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
