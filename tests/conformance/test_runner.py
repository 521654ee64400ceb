import random
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tools.conformance
from tools.conformance import outcomes, sampling
from tools.conformance.suite import Suite

FILES = {
    "test_mixed.py": """
import os, signal, time, pytest, torch, triton, triton.language as tl

@triton.jit
def fill(x, value):
    tl.store(x, value)

@triton.jit
def broken(x):
    tl.no_such_function(x)

@pytest.mark.parametrize("value", [1, 2])
def test_fill(value, worker_id):
    x = torch.zeros(1).npu()
    fill[(1,)](x, value)
    assert x.item() == 1 or os.environ.get("MENDED")

def test_killed():
    os.kill(os.getpid(), signal.SIGKILL)

def test_refused():
    broken[(1,)](torch.zeros(1))

def test_exits():
    os._exit(0)

def test_expects_an_error():
    with pytest.raises(ValueError):
        pass

@pytest.mark.skip("not today")
def test_skipped(): ...

def test_excluded():
    os.abort()

@pytest.mark.parametrize("error", [KeyError("ptx"), KeyError("other"), None])
def test_excused(error):
    if error:
        raise error

class TestInputs:
    def test_seeded(self):
        raise ValueError(torch.rand(()).item(), torch.rand((), device="npu").item())
""",
    "test_imports.py": "import os\nos.environ['MENDED']\ndef test_loaded(): ...",
    "test_dies.py": "import os\nos.abort()",
    "test_empty.py": "",
    "test_surrounded.py": "import sys\ndef test_imported(): sys.modules['own_package']",
    "source/own_package.py": "import os\nos.environ['OWN_SETTING']",
    "unready/conftest.py": "import no_such_package",
    "unready/test_any.py": "def test_any(): ...",
    "01-good.py": "if __name__ == '__main__':\n    raise SystemExit(0)\nassert False",
    "02-bad.py": "assert 1 == 2",
    "rules.toml": """
tests = ["**/test_*.py"]
scripts = ["0*.py"]
paths = ["source"]
environment = { OWN_SETTING = "1" }
imports = ["own_package"]
[[exclude]]
cases = ["test_mixed.py::test_excl*"]
reason = "It is out."
[[exclude]]
cases = ["test_mixed.py::test_excused"]
error = "ptx"
reason = "It reads PTX."
gap = true
""",
}
EXPECTED = {
    "01-good.py": "passed",
    "02-bad.py": "wrong answer",
    "test_dies.py": "crash",
    "test_imports.py": "refused",
    "test_mixed.py::TestInputs::test_seeded": "refused",
    "test_mixed.py::test_excluded": "excused",
    "test_mixed.py::test_excused[None]": "passed",
    "test_mixed.py::test_excused[error0]": "known gap",
    "test_mixed.py::test_excused[error1]": "refused",
    "test_mixed.py::test_exits": "crash",
    "test_mixed.py::test_expects_an_error": "wrong answer",
    "test_mixed.py::test_fill[1]": "passed",
    "test_mixed.py::test_fill[2]": "wrong answer",
    "test_mixed.py::test_killed": "crash",
    "test_mixed.py::test_refused": "refused",
    "test_mixed.py::test_skipped": "skipped",
    "test_surrounded.py::test_imported": "passed",
    "unready/test_any.py": "refused",
}


def run(folder, files, *options):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    report = folder / "report.json"
    command = [sys.executable, "-m", "tools.conformance", folder, "--json", report, *options]
    status = subprocess.run(command, cwd=Path(__file__).parents[2]).returncode
    return status, outcomes.load(report)[1]


def kinds(results):
    return {case: outcome.kind for case, outcome in results.items()}


def test_outcomes_are_sorted_and_failures_can_be_rerun(tmp_path, monkeypatch):
    rules = "--rules", tmp_path / "rules.toml"
    status, first = run(tmp_path, FILES, *rules)
    assert (status, kinds(first)) == (1, EXPECTED)
    assert outcomes.summary(first).endswith(f"{4 / 17:.2%} of the 17 that the suite does not skip")
    assert "signal 9" in first["test_mixed.py::test_killed"].message
    assert "no_such_function" in first["test_mixed.py::test_refused"].message
    assert "no_such_package" in first["unready/test_any.py"].message

    monkeypatch.setenv("MENDED", "1")
    _, second = run(tmp_path, {"01-good.py": "assert False"}, *rules, "--rerun", tmp_path / "report.json")
    mended = EXPECTED | {"test_imports.py::test_loaded": "passed", "test_mixed.py::test_fill[2]": "passed"}
    del mended["test_imports.py"]
    assert kinds(second) == mended
    seeded = "test_mixed.py::TestInputs::test_seeded"
    assert first[seeded].message == second[seeded].message


def test_a_sample_touches_every_file_and_outlives_a_hang(tmp_path):
    many = "import pytest\n@pytest.mark.parametrize('n', range(50))\ndef test_many(n): ..."
    hangs = "import time\ndef test_hangs(): time.sleep(1000)\ndef test_after(): ..."
    _, results = run(tmp_path, {"test_a.py": many, "test_b.py": hangs}, "--sample", "6", "--time-limit", "8")
    assert len(results) == 6
    assert results.pop("test_b.py::test_hangs").message.startswith("took over 8 s")
    assert set(kinds(results).values()) == {"passed"} and "test_b.py::test_after" in results


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path):
    stops = """
import os, signal, time
def test_first(): ...
def test_stops():
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(1000)
"""
    status, results = run(tmp_path, {"test_a.py": stops, "test_b.py": "def test_last(): ..."}, "--jobs", "1")
    assert status == 1 and set(results) <= {"test_a.py::test_first"}
    mended = {"test_a.py": "def test_first(): ...\ndef test_stops(): ..."}
    status, results = run(tmp_path, mended, "--rerun", tmp_path / "report.json")
    assert status == 0 and len(results) == 3


@pytest.mark.parametrize("seed", range(20))
def test_samples_are_nested_and_cover_the_files(seed):
    dice = random.Random(seed)
    names = [f"{file}::{function}" for file in "abcde" for function in range(dice.randint(1, 9))]
    cases = [f"{name}[{n}]" for name in names for n in range(dice.randint(1, 30))]
    small, large = (sampling.sample(cases, size, seed) for size in (3, len(names) + 5))
    assert sorted(map(outcomes.file_of, small)) == list("abcde")
    assert set(small) < set(large) and len(large) == len(names) + 5
    assert set(map(outcomes.function_of, large)) == set(names)
    assert set(large) == set(sampling.sample(cases[::-1], len(large), seed))
    assert large != sampling.sample(cases, len(large), seed + 1)
    assert set(sampling.per_function(cases, 1, seed)) <= set(large)


def test_the_smallest_cases_have_the_least_product():
    cases = ["a.py::f[2-4096-fp16]", "a.py::f[16-16-fp16]", "a.py::f[1024-0-fp16]", "a.py::g9999", "b.py::f[99999]"]
    assert sampling.smallest(cases, 1) == [cases[1], *cases[3:]]
    assert sampling.smallest(cases, 2) == cases[1:]


@pytest.mark.parametrize("path", sorted(Path(tools.conformance.__file__).parent.glob("rules/*")), ids=lambda p: p.stem)
def test_each_known_suite_is_recognised_by_its_folder(tmp_path, path):
    ending = tomllib.loads(path.read_text()).get("folder")  # rules without one apply only when they are named
    (folder := tmp_path / (ending or "any")).mkdir(parents=True)
    assert Suite.at(folder, path) != Suite(folder)
    assert Suite.at(folder) == (Suite.at(folder, path) if ending else Suite(folder))


@pytest.mark.parametrize("text", ['[[exclude]]\ncases = ["a"]', '[[exclude]]\ncases = ["a"]\nreason = ""', "typo = 1"])
def test_bad_rules_are_refused(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(ValueError, match="rules.toml"):
        Suite.at(tmp_path, tmp_path / "rules.toml")


def test_a_sample_draws_excluded_cases_like_any_other(tmp_path):
    many = "import pytest\n@pytest.mark.parametrize('n', range(50))\ndef test_{}(n): ...\n"
    rules = '[[exclude]]\ncases = ["*::test_out"]\nreason = "It is out."\ngap = true'
    files = {"test_a.py": many.format("in") + many.format("out"), "rules.toml": rules}
    _, results = run(tmp_path, files, "--sample", "6", "--rules", tmp_path / "rules.toml")
    assert sorted(kinds(results).values()) == ["known gap"] * 3 + ["passed"] * 3


@pytest.mark.parametrize("version", [1, 2])
def test_a_report_of_each_format_loads(version):
    settings, results = outcomes.load(Path(__file__).with_name(f"report_version_{version}.json"))
    assert settings["seed"] == 3
    assert results == {
        "a.py": outcomes.Outcome("crash", "took over 300 s"),
        "b.py::test_b": outcomes.Outcome("skipped", "The suite skips it: not today", 0.5),
        "b.py::test_c": outcomes.Outcome("excused", "The test is wrong."),
    }
