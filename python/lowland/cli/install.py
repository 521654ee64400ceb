"""Install packages that were written for Ascend, without the parts that lowland provides."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROVIDED = {"torch-npu", "triton-ascend", "triton", "memcache-hybrid", "memfabric-hybrid", "fla-npu"}
PYTORCH = {"torch", "torchvision", "torchaudio"}
# vllm-ascend lists these for MindIE, suffix decoding, another tokenizer and audio, and imports them only for those.
OPTIONAL_FOR_VLLM = {"mindie-motor-coord", "arctic-inference", "fastokens", "torchaudio"}
# SGLang's wheel lists what its CUDA back end needs, and what it imports only for audio, video and two models' prompts.
OPTIONAL_FOR_SGLANG = """
    cuda-python cuda-toolkit flashinfer-python humming-kernels nvidia-cutlass-dsl nvidia-mathdx nvshmem4py-cu13
    quack-kernels sgl-deep-ep sgl-deep-gemm sgl-fa3 sgl-flash-mla sglang-kernel tilelang torch-memory-saver torchaudio
    torchcodec sgl-deepseek-recipe tml-renderers
""".split()
VLLM_BUILD_TOOLS = "setuptools>=77.0.3,<81", "setuptools-scm>=8", "setuptools-rust>=1.9", "wheel"


def _uv(*arguments: object, **variables: str) -> None:
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, *map(str, arguments)]
    environment = {
        name: value for name, value in (os.environ | variables).items() if value or name != "UV_TORCH_BACKEND"
    }
    if status := subprocess.run(command, env=environment).returncode:
        sys.exit(status)


def _unpack(folder: Path, *arguments: str, **variables: str) -> dict[str, metadata.Distribution]:
    """Puts packages aside without what they need, so that their requirements can be read."""
    _uv("--quiet", "--no-deps", "--target", folder, *arguments, **variables)
    return {canonicalize_name(each.name): each for each in metadata.distributions(path=[str(folder)])}


def _requirements(packages: Iterable[metadata.Distribution]) -> dict[str, Requirement]:
    listed = (Requirement(line) for package in packages for line in package.requires or ())
    return {canonicalize_name(each.name): each for each in listed if not each.marker or each.marker.evaluate()}


def _listing(option: str, lines: Collection[str], folder: Path) -> list[str]:
    """uv takes these lists as files, and would split a plain path at its spaces."""
    (folder / option).write_text("\n".join(lines))
    return [f"--{option}", (folder / option).as_uri()] if lines else []


def _for_any_build(requirement: Requirement) -> str:
    """Ascend's packages pin PyTorch's CPU build, as in `2.13.0+cpu`. lowland works with any."""
    extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
    return requirement.name + extras + re.sub(r"\+[\w.]+", "", str(requirement.specifier))


def _pytorch_index(needed: dict[str, Requirement]) -> dict[str, str]:
    """torchvision and another version of PyTorch must be of the build that the user chose, which PyPI does not have."""
    installed = next((Version(each.version) for each in metadata.distributions(name="torch")), None)
    if not installed or not re.fullmatch(r"cpu|cu\d+", installed.local or "") or "UV_TORCH_BACKEND" in os.environ:
        return {}
    stays = "torch" not in needed or installed in Requirement(_for_any_build(needed["torch"])).specifier
    return {} if stays and needed.keys() & PYTORCH <= {"torch"} else {"UV_TORCH_BACKEND": str(installed.local)}


def _install(packages: list[str], options: list[str], dry_run: list[str], folder: Path) -> None:
    options = ["--only-binary=vllm-ascend", *options]  # its source builds only with CANN
    asked = _unpack(folder / "asked", *options, "--", *packages)
    needed = _requirements(each for name, each in asked.items() if name not in PROVIDED | {"vllm"})
    overrides, left_out = {name: each for name, each in needed.items() if name in PYTORCH}, set(PROVIDED)
    if plugin := asked.get("vllm-ascend"):
        # vLLM's wheel needs CUDA, and its index lists CUDA's libraries. Its source builds with neither.
        version = Version((asked.get("vllm") or plugin).version).base_version
        building = [*options, "--no-binary=vllm", "--no-build-isolation", "--reinstall", f"vllm=={version}"]
        variables = {"VLLM_TARGET_DEVICE": "empty", "PYTHONPATH": str(folder / "tools")}
        _uv("--quiet", "--target", folder / "tools", *options, *VLLM_BUILD_TOOLS)
        of_vllm = _requirements(_unpack(folder / "vllm", *building, **variables).values())
        packages = [*packages, *map(str, of_vllm.values())]
        # vllm-ascend is meant to be installed after vLLM, so its upper limits win.
        for name, each in _requirements([plugin]).items():
            if re.search("==|<", str(each.specifier)):
                each.extras |= of_vllm.get(name, each).extras
                overrides[name] = each
        left_out |= OPTIONAL_FOR_VLLM - asked.keys()
    if "sglang" in asked:
        left_out |= set(OPTIONAL_FOR_SGLANG) - asked.keys()
        overrides |= {name: Requirement(name) for name in PYTORCH}  # its pins are those of its CUDA kernels
        needed |= overrides
    if skipped := sorted(left_out & {*needed, *asked}):
        print(f"Leaving out {', '.join(skipped)}", file=sys.stderr)
    lists = _listing("excludes", left_out | {"vllm"} if plugin else left_out, folder)
    lists += _listing("overrides", [_for_any_build(overrides[name]) for name in overrides.keys() - left_out], folder)
    index = _pytorch_index({name: needed[name] for name in needed.keys() - left_out})
    _uv(*options, *lists, *dry_run, "--", *packages, **index)
    if plugin:
        _uv("--no-deps", *building, *dry_run, **variables)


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
        _install(asked.packages, arguments[own + 1 :], ["--dry-run"] * asked.dry_run, Path(folder))
    return 0
