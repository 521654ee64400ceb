"""`lowland info`, the benchmarks of kernels, and the examples' helpers."""

import argparse
import json
import re
import runpy
from pathlib import Path

import pytest
import torch

from lowland.cli import dispatch, info
from lowland.cli.bench import kernels
from lowland.cli.bench.kernels import measure, sets
from lowland.cli.bench.kernels.case import Data, WrongResult

ROOT = Path(__file__).parents[2]


def facts(capsys):
    assert info.main(["--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_info_shows_the_settings_in_force(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LOWLAND_ISA", "portable")
    shown = facts(capsys)
    assert shown["cache"].startswith(str(tmp_path))
    assert "TRITON_CACHE_DIR=" in shown["settings"] and "PYTHONPATH" not in shown["settings"]
    assert "portable" in shown["vectors"]
    assert shown["back end"].startswith(("cpu", "cuda"))


def test_info_explains_what_is_broken(monkeypatch, tmp_path, capsys):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LOWLAND_CC", "no-such-compiler")
    shown = facts(capsys)
    assert "chmod" in shown["cache"]
    assert "LOWLAND_CC" in shown["C compiler"]


@pytest.mark.parametrize("name", sets.BUILDERS)
def test_benchmark_kernels_are_right_and_the_check_can_fail(name):
    torch.manual_seed(0)
    case = sets.BUILDERS[name](Data("cpu", torch.float32))
    case.check(name)
    output = case.launch()
    case.launch = lambda: output
    with pytest.raises(WrongResult, match="relative error of nan"):
        case.check(name)


def test_the_benchmark_reports_as_a_table_or_as_json(capsys, monkeypatch):
    monkeypatch.setattr(measure, "keep_freed_memory", lambda: None)
    arguments = ["softmax", "--device=npu", "--rounds=1", "--no-compile"]
    assert kernels.main([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["kernels"]["softmax"]
    assert result["speedup"] == result["microseconds"]["eager"] / result["microseconds"]["lowland"]
    assert kernels.main(arguments) == 0
    assert "geometric mean, tuned" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int64", "uint32", "bool"])
def test_the_suite_helpers_draw_and_compare(dtype):
    helpers = runpy.run_path(str(ROOT / "examples/test_common.py"))
    torch.manual_seed(0)
    x = helpers["generate_tensor"]((4, 50), dtype)
    assert (x.shape, x.dtype) == ((4, 50), getattr(torch, dtype))
    helpers["validate_cmp"](dtype, x.to("npu"), x)
    with pytest.raises(AssertionError):
        helpers["validate_cmp"](dtype, x, torch.zeros_like(x))


@pytest.mark.parametrize("second", [torch.full((3,), float("nan")), torch.ones(1), torch.zeros(3)])
def test_the_scripts_do_not_time_a_wrong_result(second, monkeypatch):
    monkeypatch.setattr(measure, "keep_freed_memory", lambda: None)
    compare, ones = runpy.run_path(str(ROOT / "tools/bench/pairs.py"))["compare"], torch.ones(3)
    options = argparse.Namespace(only=[""], rounds=1)
    with pytest.raises(SystemExit, match="wrong result"):
        compare({"case": lambda: (lambda: (ones, second), lambda: (ones, ones))}, options, tolerance=0.01)


@pytest.mark.parametrize(("package", "program"), [("lowland.cli", "lowland"), ("lowland.cli.bench", "lowland bench")])
def test_an_unknown_command_gets_the_list(package, program, capsys):
    assert dispatch(package, program, ["nothing"]) == 2
    assert re.search(rf"unknown command 'nothing'\nusage: {program} (?s:.*)  check +\w", capsys.readouterr().err)
