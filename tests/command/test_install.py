"""`lowland install`, into a fresh environment, of packages in a folder."""

import os
import subprocess
import sys
import venv
import zipfile
from importlib import metadata

import pytest

pytest.importorskip("uv")


def wheel(folder, name, version, *requirements):
    info, lines = f"{name}-{version}.dist-info", "".join(f"Requires-Dist: {each}\n" for each in requirements)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{lines}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.fixture
def install(tmp_path):
    """Gives the result of the command, and then the versions that the environment has."""
    venv.create(tmp_path / "an env")
    for version in ("2.10.0", "2.13.0"):
        wheel(tmp_path, "torch", version)
    wheel(tmp_path, "kernels_npu", "1.0", "triton-ascend==3.2.2", "memcache_hybrid")
    wheel(tmp_path, "loose", "1.0", "torch>=2.1", "torch_npu==2.13.0.post1", "kernels-npu", "absent; extra == 'all'")
    wheel(tmp_path, "pinned", "1.0", "torch==2.13.0+cpu", "Torch-NPU")
    wheel(tmp_path, "sglang", "1.0", "torch==2.13.0", "flashinfer_python[cu13]==0.7.7", "kernels-npu")
    # uv judges the environment by its own folder, whatever the path holds.
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "UV_TORCH_BACKEND": "",
        "TMPDIR": str(tmp_path / "an env"),
    }

    def run(*arguments):
        command = [tmp_path / "an env/bin/python", "-m", "lowland", "install", *arguments]
        command += ["--", "--no-index", "--find-links", tmp_path, "--no-cache"]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        path = list(map(str, tmp_path.glob("an env/lib/*/site-packages")))
        return result, {each.name: each.version for each in metadata.distributions(path=path)}

    assert run("torch==2.10.0")[1] == {"torch": "2.10.0"}
    return run


def test_it_leaves_out_what_lowland_provides_and_keeps_pytorch(install):
    result, versions = install("loose")
    assert versions == {"torch": "2.10.0", "loose": "1.0", "kernels_npu": "1.0"} and "out torch-npu" in result.stderr


def test_a_pin_of_pytorch_is_obeyed_in_any_build(install):
    result, versions = install("pinned", "--dry-run")
    assert "+ torch==2.13.0" in result.stderr and versions == {"torch": "2.10.0"}
    assert install("pinned")[1] == {"torch": "2.13.0", "pinned": "1.0"}


def test_sglang_comes_without_cuda_and_keeps_pytorch(install):
    assert install("sglang")[1] == {"torch": "2.10.0", "sglang": "1.0", "kernels_npu": "1.0"}


def test_a_failure_is_uvs_own_and_changes_nothing(install):
    result, versions = install("loose", "absent")
    assert result.returncode and "absent" in result.stderr and versions == {"torch": "2.10.0"}
