"""What the manual's commands expect around them. Each function here sets one such thing up at a desk."""

import importlib.util
import json
import os
import shutil
import sys
import venv

import pytest

from lowland.store import etcd
from tools.store.networks import Namespaces
from tools.store.testbed import make_certificate

from ..requirements import require
from .pages import ROOT

KERNEL = """
import numpy, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1)

def test_fill():
    fill[(1,)](x := numpy.zeros(8, numpy.int32))
    assert x.all()
    print("filled")

if __name__ == "__main__":
    test_fill()
"""
ON_NPU = "import torch" + KERNEL.replace("numpy.zeros(8, numpy.int32)", "torch.zeros(8, device='npu')")
WITH_HELPERS = """
import test_common

def test_helpers():
    x = test_common.generate_tensor([3], "float32")
    test_common.validate_cmp("float32", x.npu(), x)
"""
MEMCACHE_DRIVER = """
import multiprocessing, sys
import mutil_process

kind, count, *rest = (int(word) if word.isdigit() else word for word in sys.argv[1:])
if __name__ == "__main__":
    worker, barrier = getattr(mutil_process, f"{kind}_worker"), multiprocessing.Barrier(count)
    workers = [multiprocessing.Process(target=worker, args=(device, *rest, count, barrier)) for device in range(count)]
    for step in (multiprocessing.Process.start, multiprocessing.Process.join):
        for each in workers:
            step(each)
"""
MULS_ADD = """
import torch, triton, triton.language as tl

@triton.jit
def scale_and_add(out, x, y, scale, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at) * scale + tl.load(y + at))

def muls_add_triton(x, y, scale):
    scale_and_add[(len(x),)](out := torch.empty_like(x), x, y, scale, x.shape[1])
    return out
"""
SOFTMAX = """
import torch, triton, triton.language as tl

@triton.jit
def normalise(out, x, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    weights = tl.exp(tl.load(x + at))
    tl.store(out + at, weights / tl.sum(weights))

def softmax(x, stream):
    normalise[(len(x),)](out := torch.empty_like(x), x, x.shape[1])
    return out
"""


def installed(*names):
    return lambda desk: require(*names)


def importable(name):
    def need(desk):
        if not importlib.util.find_spec(name):
            pytest.skip(f"it takes {name}")

    return need


def network_namespaces(desk):
    try:
        Namespaces(1).close()
    except OSError:
        pytest.skip("making network namespaces takes iproute2 and root")


def own_programs(desk):
    desk.write(dict.fromkeys(["program.py", "script.py", "train.py", "test_file.py"], KERNEL))
    desk.write({"for_gpu.py": ON_NPU.replace("npu", "cuda")})
    desk.write({"tests/test_own.py": ON_NPU, "path/to/test_file.py": WITH_HELPERS})


def our_tests(desk):
    desk.link("tests", "pyproject.toml")


def faulty_kernels(desk):
    shutil.copy(ROOT / "examples/faulty_kernels.py", desk.folder)


def sources(desk):
    """Built without optimising, which takes a third of the time."""
    desk.link("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml", "cmake", "include", "src")
    shutil.copytree(ROOT / "python", desk.folder / "python", ignore=shutil.ignore_patterns("*.so", "bin", "*.pyc"))
    desk.environment |= {"CMAKE_BUILD_TYPE": "None", "SKBUILD_CMAKE_BUILD_TYPE": "None"}


def own_pytorch(desk):
    """A new environment that has this one's packages behind its own. They stand for the index too."""
    venv.create(home := desk.folder / "own")
    (packages,) = home.glob("lib/*/site-packages")
    outer = [entry for entry in sys.path if entry.endswith("-packages")]
    (packages / "outer.pth").write_text("\n".join(outer))
    for name in ("pip", "pytest"):
        desk.write({f"own/bin/{name}": f'#!/bin/sh\nexec {home}/bin/python -m {name} "$@"\n'})
        (home / "bin" / name).chmod(0o755)
    desk.environment["PATH"] = f"{home}/bin{os.pathsep}{desk.environment['PATH']}"
    desk.environment |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads this 0 as no isolation


def language_model(desk):
    """transformers looks for a folder of the model's name before it asks the hub."""
    tiny_model = pytest.importorskip("tests.llm.tiny_model")
    tiny_model.save(desk.folder / "HuggingFaceTB/SmolLM2-135M-Instruct", kv_heads=1)


def outside_suites(desk):
    """Stand-ins for other projects' checkouts, with a file where each keeps its tests."""
    ascend, vllm = "triton-ascend/third_party/ascend", "vllm-ascend/tests/e2e/nightly/single_node/ops/singlecard_ops"
    tests = [f"{ascend}/unittest/{name}/test_a.py" for name in ("pytest_ut", "generalization_cases", "autotune_ut")]
    tests += [f"{vllm}/triton/test_a.py", "op-plugin/test/test_custom_ops/test_npu_rms_norm.py"]
    desk.write(dict.fromkeys(tests, ON_NPU))
    desk.write({f"{ascend}/tutorials/02-softmax.py": SOFTMAX, f"{vllm}/triton/test_muls_add.py": MULS_ADD})
    kernels = "vllm-ascend/vllm_ascend/ops/triton"
    desk.write({f"{kernels}/triton_utils.py": "def init_device_properties_triton(): ..."})
    desk.write({f"{kernels}/linearnorm/split_qkv_{name}.py": "" for name in ("rmsnorm_rope", "rmsnorm_mrope")})
    desk.write({f"{kernels}/linearnorm/split_qkv_tp_rmsnorm_rope.py": ""})
    upstream = {
        "triton/_internal_testing.py": "",
        "test/conftest.py": "def pytest_addoption(parser): parser.addoption('--device')",
        "test/pytest.ini": "",
        "test/unit/language/test_core.py": KERNEL,
    }
    desk.write({f"triton/python/{name}": text for name, text in upstream.items()})


def memcache_driver(desk):
    desk.write({"run_mutil_process.py": MEMCACHE_DRIVER})


def request_trace(desk):
    desk.write({"trace": "".join(json.dumps({"hash_ids": [0, turn % 2 + 1]}) + "\n" for turn in range(4))})


def _start_etcd(desk, scheme, files):
    require("etcd", "--etcd")
    url, peer = f"{scheme}://127.0.0.1:{desk.ports['etcd']}", f"http://127.0.0.1:{desk.ports['peer']}"
    desk.start(" ".join(etcd.command("etcd", url, [peer], 0, files)), "etcd.log")


def plain_etcd(desk):
    _start_etcd(desk, "http", {})


def etcd_with_tls(desk):
    """Leaves ca.pem, host.pem and host.key."""
    require("openssl")
    make_certificate(str(desk.folder), "host", ["127.0.0.1"])
    _start_etcd(desk, "https", make_certificate(str(desk.folder), "member", ["127.0.0.1"]))


def member(desk):
    """The command that starts a host of a cluster."""
    desk.provide(plain_etcd)
    return f"lowland store serve --memory 9MiB --etcd http://127.0.0.1:{desk.ports['etcd']} --listen 127.0.0.1:0"


def memcache_files(desk):
    local = {
        "meta_service_url": f"etcd://127.0.0.1:{desk.ports['etcd']}",
        "local_service.hcom_url": f"tcp://127.0.0.1:{desk.ports['listen']}",
    }
    desk.write({"local.conf": "".join(f"ock.mmc.{key} = {value}\n" for key, value in local.items())})
    desk.write({"meta.conf": f"ock.mmc.meta_service.metrics_url = http://127.0.0.1:{desk.ports['metrics']}\n"})
    desk.environment["MMC_META_CONFIG_PATH"] = str(desk.folder / "meta.conf")
