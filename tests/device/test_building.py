"""The shim is built once, by the first run that needs it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from lowland.device import building

USE = "import torch, torch_npu; print(torch.ones(1).npu().item())"


def start(cache, source=USE, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", source],
        env=os.environ | {"XDG_CACHE_HOME": str(cache)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_after_a_killed_build_eight_processes_build_once(tmp_path):
    victim = start(tmp_path)
    while not list(tmp_path.glob("lowland/*.build-*/*")):
        assert victim.poll() is None, victim.communicate()
        time.sleep(0.05)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    outputs = [process.communicate() for process in [start(tmp_path) for _ in range(8)]]
    assert [printed for printed, _ in outputs] == ["1.0\n"] * 8
    said = "".join(errors for _, errors in outputs)
    assert said == f"lowland: building the npu device for PyTorch {torch.__version__}, once\n"
    assert sorted(path.suffix for path in (tmp_path / "lowland").iterdir()) == [".lock", ".so"]


def test_without_a_compiler_kernels_work_and_the_device_says_what_to_install(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("""
import numpy, torch, triton, triton.language as tl


@triton.jit
def double(x):
    tl.store(x, 2 * tl.load(x))

for x in (torch.ones(1), numpy.ones(1)):
    double[(1,)](x)
    print(x.item())
print(torch.npu.is_available(), flush=True)
import torch_npu
""")
    printed, errors = start(
        tmp_path, f"import runpy; runpy.run_path({str(program)!r})", CXX="no-such-g++"
    ).communicate()
    assert printed.split() == ["2.0", "2.0", "False"]
    assert "needs a C++ compiler" in errors.splitlines()[-1] and "apt install g++" in errors.splitlines()[-1]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "lowland"


def test_a_newer_pytorch_is_tried_and_its_failure_is_named(cache, monkeypatch, capfd):
    key = building._key()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    monkeypatch.setenv("CXX", shlex.join([shutil.which("g++"), "-include", "missing.h"]))
    assert building._key() != key
    for retry, builds in ((False, 1), (False, 0), (True, 1)):
        with pytest.raises(RuntimeError, match=r"(?s)does not compile against PyTorch 2\.99\.0.*upgrade.*missing\.h"):
            building.load(retry)
        assert capfd.readouterr().err.count("building") == builds


def test_a_damaged_library_is_built_again(cache, monkeypatch):
    cache.mkdir()
    (cache / f"shim-{building._key()}.so").write_text("damaged")
    monkeypatch.setenv("CXX", "no-such-g++")
    with pytest.raises(RuntimeError, match="needs a C"):
        building.load()


def test_code_is_not_loaded_from_where_others_can_write(cache):
    cache.mkdir()
    cache.chmod(0o777)
    with pytest.raises(RuntimeError, match="other users can write"):
        building.load()
