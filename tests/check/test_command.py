"""`lowland check`, from outside the process."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lowland.cli import check

ROOT = Path(__file__).parents[2]
CHECK = [sys.executable, "-m", "lowland", "check"]

# It needs no PyTorch, which is slow to import.
KERNEL = """
import numpy, triton, triton.language as tl

@triton.jit
def poke(x, at):
    tl.store(x + at, 1)

def run(at):
    poke[(1,)](numpy.zeros(8, "i4")[:4], at)
"""


def lowland_check(*arguments, cwd):
    environment = os.environ | {"PYTEST_CURRENT_TEST": ""}
    return subprocess.run([*CHECK, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def walk_through(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.json"
    ran = lowland_check("--nan", "--soc", "Ascend910B3", "--json", path, "faulty_kernels.py", cwd=ROOT / "examples")
    assert ran.returncode == 1, ran.stderr
    return ran.stderr, json.loads(path.read_text().replace(f"{ROOT}/", ""))


def without_chance(text):
    """Addresses, and the order of racing programs."""
    return re.sub(r"0x[0-9a-f]+|(?<=by program \()\d", "", text)


def test_the_manual_quotes_real_findings(walk_through):
    blocks = re.findall(r"```text\n(faulty_kernels.*?)```", (ROOT / "docs/reference/check.md").read_text(), re.DOTALL)
    assert len(blocks) >= 8
    for block in blocks:
        assert without_chance(block) in without_chance(walk_through[0])


def assert_holds(now, stored):
    """Everything that version 1 wrote is still there. Fields may be added."""
    assert type(now) is type(stored)
    if isinstance(stored, dict):
        for name in stored.keys() - {"lowland", "address", "message", "notes"}:
            assert_holds(now[name], stored[name])
        assert now.keys() >= stored.keys()
    elif isinstance(stored, list):
        for pair in zip(now, stored, strict=True):
            assert_holds(*pair)
    else:
        assert now == stored


def test_the_report_keeps_its_format(walk_through):
    reports = [walk_through[1], json.loads(Path(__file__).with_name("report_version_1.json").read_text())]
    for report in reports:
        report["findings"].sort(
            key=lambda each: (each["line"], each["kind"], each["details"].get("other", {}).get("line"))
        )
        for race in [each["details"] for each in report["findings"] if each["kind"] == "race"]:
            assert sorted([race["program"], race["other"]["program"]]) == [[0, 0, 0], [1, 0, 0]]
            for side in (race, race["other"]):
                side.update(program=None, lane=None)
    assert_holds(*reports)


@pytest.mark.parametrize(
    ("options", "ending", "status", "summary"),
    [
        ([], "run(3); raise SystemExit(7)", 7, "0 errors and 0 warnings in 1 kernel"),
        ([], "run(5)", 0, "0 errors and 1 warning in 1 kernel"),
        (["--strict"], "run(5)", 1, "1 error and 0 warnings in 1 kernel"),
        (["--no-races"], "run(1 << 30); import os; os.kill(os.getpid(), 9)", 1, "1 error and 0 warnings in 1 kernel"),
    ],
)
def test_the_exit_status(tmp_path, options, ending, status, summary):
    (tmp_path / "script.py").write_text(KERNEL + ending)
    ran = lowland_check(*options, "script.py", "--strict", cwd=tmp_path)
    assert (ran.returncode, ran.stderr.splitlines()[-1]) == (status, f"lowland check: {summary}"), ran.stderr


def test_pytest_and_its_children_give_each_finding_once(tmp_path):
    tests = """
def test_twice():
    import subprocess, sys
    subprocess.run([sys.executable, "-c", "import test_poke; test_poke.run(9)"], check=True)
    run(10)
"""
    (tmp_path / "test_poke.py").write_text(KERNEL + tests)
    ran = lowland_check("-m", "pytest", "-q", cwd=tmp_path)
    assert ran.returncode == 1 and "1 passed" in ran.stdout
    assert ran.stderr.count("[out-of-bounds]") == 1 and "test_poke.py:6: error: poke: store of x[9]" in ran.stderr
    assert "during test_poke.py::test_twice" in ran.stderr


def test_a_signal_reaches_the_program():
    code = "import time; print('ready', flush=True); time.sleep(60)"
    with subprocess.Popen([*CHECK, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as command:
        assert command.stdout.readline() == b"ready\n"
        command.terminate()
        assert command.wait(30) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["--soc", "H100", "a.py"], "expected one of"),
        (["--soc=Ascend310P3", "a.py"], "limits of Ascend310P3 are not known"),
        (["--json", "/no/such/folder/a.json", "a.py"], "No such file"),
        (["--rases", "a.py"], "unrecognized"),
    ],
)
def test_wrong_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        check.main(arguments)
    assert message in capsys.readouterr().err


def test_operators_and_collectives(tmp_path):
    script = """
import torch, torch_npu, torch.distributed as dist
dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
name = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
ones = lambda *shape, dtype=torch.float16: torch.ones(shape, dtype=dtype, device="npu")
dist.all_reduce(ones(4))
torch_npu.npu_mm_all_reduce_base(ones(2, 256), ones(256, 2), name)
dist.all_reduce(ones(4, dtype=torch.int32), dist.ReduceOp.BOR)
dist.all_reduce(ones(4, dtype=torch.float64))
dist.broadcast(torch.ones(4), 0)
torch_npu.npu_quant_all_reduce(ones(2, 128, dtype=torch.int8), ones(2, 1, dtype=torch.float32), name, 1)
torch.ops.npu.npu_mm_reduce_scatter_base(ones(2, 8), ones(8, 2), name, 1, bias=ones(2))
dist.destroy_process_group()
"""
    (tmp_path / "script.py").write_text(script)
    ran = lowland_check("--soc", "Ascend910_93", "--json", "report.json", "script.py", cwd=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["program_status"] == 0, ran.stderr
    expected = [(8, "ReduceOp.BOR"), (9, "float64"), (10, "on the CPU"), (11, "only on Ascend950"), (11, "1 ranks")]
    expected += [(11, "128 long"), (12, "1 ranks"), (12, "k is 8"), (12, "bias")]
    assert len(report["findings"]) == len(expected), ran.stderr
    for line, words in expected:
        assert any(each["line"] == line and words in each["message"] for each in report["findings"]), ran.stderr
