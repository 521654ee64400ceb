"""What a suite expects around it. A suite's rules name one of these functions, which runs before its files do."""

import builtins
import importlib
import importlib.util
import os
import sys
import types
from pathlib import Path
from typing import Any

import torch

from tools.conformance.suite import Suite


def _above(folder: Path, name: str) -> Path:
    for parent in folder.parents:
        if (parent / name).exists():
            return parent / name
    raise ValueError(f"this suite needs the rest of its checkout: no folder above {folder} holds {name}")


def add_module(name: str, **members: Any) -> None:
    """Makes `name` importable, as an empty package with these members."""
    parent, _, last = name.rpartition(".")
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = []
    vars(sys.modules[name]).update(members)
    if parent:
        add_module(parent, **{last: sys.modules[name]})


def upstream(folder: Path) -> None:
    """Triton keeps its tests' helpers inside its package, so they are read from the checkout."""
    path = _above(folder, "triton/_internal_testing.py")
    spec = importlib.util.spec_from_file_location("triton._internal_testing", path)
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def vllm_ascend(folder: Path) -> None:
    """What its conftest.py files do for these tests, with the installed vLLM and vllm-ascend."""
    _without_init(_above(folder, "tests"))
    utilities = importlib.import_module("vllm_ascend.utils")
    utilities.adapt_patch(is_global_patch=True)
    utilities.adapt_patch(is_global_patch=False)
    importlib.import_module("vllm_ascend.platform").NPUPlatform.register_triton_kernel_overrides()
    importlib.import_module("vllm_ascend.ops.triton.triton_utils").init_device_properties_triton()
    utilities.enable_custom_op()


def _without_init(package: Path) -> None:
    add_module(package.name, __path__=[str(package)])


def sgl_kernel_npu(folder: Path) -> None:
    """Its __init__ only loads the operators that are written in Ascend C."""
    _without_init(_above(folder, "python/sgl_kernel_npu/sgl_kernel_npu"))


def mamba(folder: Path) -> None:
    """Its __init__ needs a CUDA extension."""
    _without_init(_above(folder, "mamba_ssm"))


def flag_gems(folder: Path) -> None:
    """One Ascend operator imports FlagTree's fork of Triton, and failing that FlagGems would drop them all."""

    def cholesky_solve(*args: Any, **kwargs: Any) -> None:
        raise ModuleNotFoundError("No module named 'triton.experimental'")

    left_out = types.ModuleType("_ascend.ops.cholesky_solve")
    vars(left_out).update(cholesky_solve=cholesky_solve, cholesky_solve_out=cholesky_solve)
    sys.modules[left_out.__name__] = left_out


def triton_tutorials(folder: Path) -> None:
    """Their benchmarks are left out. Most print a verdict and assert nothing, so a printed cross is made an error."""
    importlib.import_module("triton.testing").Mark.run = lambda *arguments, **keywords: None
    profiler = vars(importlib.import_module("triton.profiler"))
    profiler["start"] = lambda *arguments, **keywords: sys.exit()  # only timing follows
    show = builtins.print

    def show_verdict(*values: Any, **keywords: Any) -> None:
        show(*values, **keywords)
        assert not any(isinstance(each, str) and "\N{CROSS MARK}" in each for each in values), values

    builtins.print = show_verdict


def helion(folder: Path) -> None:
    """An example compares its kernel with PyTorch's operators, and then times both, which is left out."""
    testing = vars(importlib.import_module("helion._testing"))
    testing["compute_repeat"] = testing["do_bench"] = lambda *arguments, **keywords: 1
    testing["interleaved_bench"] = lambda functions, **keywords: [1] * len(functions)


_SETUPS = {
    setup.__name__: setup
    for setup in (upstream, vllm_ascend, sgl_kernel_npu, mamba, flag_gems, triton_tutorials, helion)
}


def prepare(suite: Suite, forked: bool) -> None:
    """Called before and after the fork. A setup may start CUDA, which a forked process could then not use."""
    if forked != bool(torch.version.cuda and not suite.cuda):
        return
    if suite.setup and suite.setup not in _SETUPS:
        raise ValueError(f"there is no setup named {suite.setup!r}")
    os.environ.update(suite.environment)
    sys.path[:0] = [str((suite.folder / path).resolve()) for path in suite.paths]
    if suite.setup:
        _SETUPS[suite.setup](suite.folder)
    for name in suite.imports:
        importlib.import_module(name)
