"""Under --cuda, what Triton 3.9 refuses is refused."""

import os
import subprocess
import sys

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from tests.language import verdicts


def run(*arguments, **settings):
    command = [sys.executable, "-m", "lowland", "run", *arguments]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)


def test_each_verdict_is_upstreams_and_each_refusal_has_its_line():
    done = run(verdicts.__file__, LOWLAND_CUDA="H100")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("settings", [{}, {"LOWLAND_CUDA": "1", "LOWLAND_CUDA_STRICT": "0"}])
def test_otherwise_they_stay_accepted(settings, monkeypatch, tmp_path):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    lines = ["tl.arange(0, 300)", "x * PLAIN", "tl.exp(half)", "tl.load(p + i, i)", "while n: ; >break"]
    assert [verdicts.error_of(line, tmp_path, number) for number, line in enumerate(lines)] == [None] * len(lines)


@triton.jit
def product(a, b, c, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    i, j, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, K):
        right = tl.load(b + j[:, None] * n + k[None, :] + start)
        total = tl.dot(tl.load(a + i[:, None] * n + k[None, :] + start), right.T, total)
    tl.store(c + i[:, None] * n + j[None, :], total)


# Each is what Triton 3.9.0 reports.
@pytest.mark.parametrize(("arch", "stages", "kib"), [(80, 1, 12), (80, 3, 24), (90, 1, 12), (90, 3, 36)])
def test_shared_memory_of_a_product(arch, stages, kib, monkeypatch):
    monkeypatch.setenv("LOWLAND_CUDA", "1")
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "n": "i32"}
    aligned = {name: [("tt.divisibility", 16)] for name in signature}
    source = triton.compiler.ASTSource(product, signature, {"M": 64, "N": 128, "K": 32}, aligned)
    assert triton.compile(source, GPUTarget("cuda", arch, 32), {"num_stages": stages}).needs.shared_bytes == kib << 10


LAUNCHES = """
import numpy, pytest, torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
from tests.language.test_strict import product

@triton.jit
def fill(x, value):
    tl.store(x, 1.0)

@triton.jit
def describe(x):
    tl.make_tensor_descriptor(x, (16,), (1,), (16,)).store((0,), tl.full((16,), 2, tl.float32))

@triton.jit
def convert(x):
    tl.store(x, tl.load(x).to(tl.float8e4nv).to(tl.float32))

x, big = torch.zeros(64, device="cuda"), torch.ones(256, 256, dtype=torch.half, device="cuda")
for error, match, launch in [
    (AssertionError, "launches.py:7: num_warps must be a power", lambda: fill[(1,)](x, 0, num_warps=3)),
    (triton.OutOfResources, "threads", lambda: fill[(1,)](x, 0, num_warps=64)),
    (KeyError, "multibuffer", lambda: fill[(1,)](x, 0, multibuffer=True)),
    (KeyError, "waves_per_eu", lambda: fill[(1,)](x, 0, waves_per_eu=1)),
    (RuntimeError, "65535", lambda: fill[(1, 65536)](x, 0)),
    (ValueError, "cpu tensor", lambda: fill[(1,)](torch.zeros(1), 0)),
    (TypeError, "int64", lambda: fill[(1,)](x, numpy.int64(2))),
    (TypeError, "list", lambda: fill[(1,)](x, [2, 3])),
    (RuntimeError, "no allocator", lambda: describe[(1,)](x)),
    (AssertionError, "16-byte", lambda: TensorDescriptor.from_tensor(x[1:], [16])),
    (triton.OutOfResources, "shared memory", lambda: product[(1,)](big, big, big, 256, 256, 256, 128)),
    (ImportError, "Ascend", lambda: __import__("triton.language.extra.cann")),
]:
    with pytest.raises(error, match=match):
        launch()
assert not x.any() and not hasattr(tl, "tanh")

triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
describe[(1,)](x)
convert[(1,)](x, maxnreg=64)
assert x[:17].tolist() == [2] * 16 + [0]

fits, too_large = ({"M": 256, "N": 256, "K": depth} for depth in (32, 128))
tuned = triton.autotune([triton.Config(too_large), triton.Config(fits)], [])(product)
out = torch.empty_like(big)
tuned[(1,)](big, big, out, 256)
assert tuned.best_config.kwargs == fits and (out == 256).all()
"""


def test_launches(tmp_path):
    (tmp_path / "launches.py").write_text(LAUNCHES)
    done = run(tmp_path / "launches.py", LOWLAND_CUDA="1", PYTHONPATH=f"{os.getcwd()}:{os.environ['PYTHONPATH']}")
    assert done.returncode == 0, done.stderr


def test_the_gpu_decides_about_fp8(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWLAND_CUDA", "A100")
    line = "x.to(tl.float8e4nv).to(tl.float32)"
    assert "fp8e4nv not supported" in str(verdicts.error_of(line, tmp_path, 0, arch=80))
    assert verdicts.error_of(line, tmp_path, 1, arch=89) is None
