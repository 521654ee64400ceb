"""Install packages that were written for Ascend, without the parts that lowland provides."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROVIDED = {"torch-npu", "triton-ascend", "triton", "memcache-hybrid", "memfabric-hybrid", "fla-npu"}
PYTORCH = {"torch", "torchvision", "torchaudio"}
# vllm-ascend lists these for MindIE, suffix decoding, another tokenizer and audio, and imports them only for those.
OPTIONAL_FOR_VLLM = {"mindie-motor-coord", "arctic-inference", "fastokens", "torchaudio"}
VLLM_BUILD_TOOLS = "setuptools>=77.0.3,<81", "setuptools-scm>=8", "setuptools-rust>=1.9", "wheel"


def _uv(*arguments: object, **variables: str) -> None:
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, *map(str, arguments)]
    environment = {
        name: value for name, value in (os.environ | variables).items() if value or name != "UV_TORCH_BACKEND"
    }
    if status := subprocess.run(command, env=environment).returncode:
        sys.exit(status)


def _requirements(packages: Iterable[metadata.Distribution]) -> dict[str, Requirement]:
    listed = (Requirement(line) for package in packages for line in package.requires or ())
    return {canonicalize_name(each.name): each for each in listed if not each.marker or each.marker.evaluate()}


def _for_any_build(requirement: Requirement) -> str:
    """Ascend's packages pin PyTorch's CPU build, as in `2.13.0+cpu`. lowland works with any."""
    return requirement.name + re.sub(r"\+[\w.]+", "", str(requirement.specifier))


def _pytorch_index(needed: dict[str, Requirement]) -> dict[str, str]:
    """torchvision and another version of PyTorch must be of the build that the user chose, which PyPI does not have."""
    installed = next((Version(each.version) for each in metadata.distributions(name="torch")), None)
    if not installed or not re.fullmatch(r"cpu|cu\d+", installed.local or "") or "UV_TORCH_BACKEND" in os.environ:
        return {}
    stays = "torch" not in needed or installed in Requirement(_for_any_build(needed["torch"])).specifier
    return {} if stays and needed.keys() & PYTORCH <= {"torch"} else {"UV_TORCH_BACKEND": str(installed.local)}


def _install(packages: list[str], options: list[str], dry_run: bool, folder: Path) -> None:
    options = ["--only-binary=vllm-ascend", *options]  # its source builds only with CANN
    _uv("--quiet", "--no-deps", "--target", folder / "asked", *options, "--", *packages)
    asked = {canonicalize_name(each.name): each for each in metadata.distributions(path=[str(folder / "asked")])}
    needed, left_out, variables = _requirements(asked.values()), set(PROVIDED), {}
    overrides = {name: _for_any_build(each) for name, each in needed.items() if name in PYTORCH}
    if plugin := asked.get("vllm-ascend"):
        left_out |= OPTIONAL_FOR_VLLM - asked.keys()
        # It is meant to be installed after vLLM, so its upper limits win.
        limited = {
            name: each for name, each in _requirements([plugin]).items() if re.search("==|<", str(each.specifier))
        }
        overrides |= {name: _for_any_build(each) for name, each in limited.items()}
        # vLLM's wheel needs CUDA. Its source builds without a device, if it can import this environment's PyTorch.
        _uv("--quiet", "--target", folder / "tools", *options, *VLLM_BUILD_TOOLS)
        variables = {"VLLM_TARGET_DEVICE": "empty", "PYTHONPATH": str(folder / "tools")}
        options += ["--no-binary=vllm", "--no-build-isolation-package=vllm", "--reinstall-package=vllm"]
        packages = packages if "vllm" in asked else [*packages, f"vllm=={Version(plugin.version).base_version}"]
    if skipped := sorted(left_out & (needed.keys() | asked.keys())):
        print(f"Leaving out {', '.join(skipped)}", file=sys.stderr)
    needed = {name: each for name, each in needed.items() if name not in left_out}
    for kind, lines in (
        ("excludes", left_out),
        ("overrides", [overrides[name] for name in overrides.keys() - left_out]),
    ):
        if lines:
            (folder / kind).write_text("\n".join(lines))
            options += [f"--{kind}", (folder / kind).as_uri()]
    _uv(*options, *["--dry-run"] * dry_run, "--", *packages, **variables | _pytorch_index(needed))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "lowland install",
        usage="%(prog)s [--dry-run] PACKAGE ... [-- OPTION ...]",
        description=f"{__doc__} Options after -- go to `uv pip install`, which does the work.",
    )
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="as for pip, such as vllm-ascend==0.35.0rc1")
    parser.add_argument("--dry-run", action="store_true", help="list what would change, and change nothing")
    own = arguments.index("--") if "--" in arguments else len(arguments)
    asked = parser.parse_intermixed_args(arguments[:own])
    with tempfile.TemporaryDirectory(prefix="lowland-install-") as folder:
        _install(asked.packages, arguments[own + 1 :], asked.dry_run, Path(folder))
    return 0
