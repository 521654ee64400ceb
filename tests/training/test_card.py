"""What a card would refuse: `lowland check --soc`, and the size of its memory."""

import inspect
import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import torch
import torch_npu

from lowland.check.limits import LIMITS
from lowland.device import memory_limits

from ..ops.samples import SAMPLES

# A line's comment has the words of its findings, and a line without one must have none.
PROGRAM = """
import torch, torch_npu, torch.nn.functional as F
x = torch.ones(1, 2, 32, 64, device="npu")
half, wide = x.half(), torch.ones(4, 4, dtype=torch.float64, device="npu")
triangle = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)
torch_npu.npu_fusion_attention(half, half, half, 2, "BNSD", atten_mask=triangle, sparse_mode=3)
torch_npu.npu_fusion_attention(x[0], x[0], x[0], 2, "SBH", atten_mask=triangle[:2, :2])
torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", atten_mask=triangle[:32, :32], sparse_mode=2)  # 2048 by 2048
torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", atten_mask=triangle[None, :32, :32].half())  # bool or; B1SS
torch.ops.npu.npu_rotary_mul(x[0, 0], x[0, 0], x[0, 0])  # 3 or 4 axes
torch_npu.npu_scaled_masked_softmax(x, triangle[:32, :64])
torch_npu.npu_scaled_masked_softmax(x[..., :8], triangle[:32, :8])  # multiples of 32
torch_npu.npu_cross_entropy_loss(x[0, 0], x[0, 0, :, 0].int())  # target must be int64
torch_npu.npu_mhc_sinkhorn(x[..., :4, :4])  # only on Ascend950
torch_npu.npu_dynamic_quant(x)  # float16 or bfloat16
torch_npu.npu_add_rms_norm(x, x, x[0, 0, 0])
torch_npu.npu_add_rms_norm(x, x, x[0, 0, 0].clone().requires_grad_())  # no gradient on Ascend
wide + wide, wide.cpu() @ wide.cpu(), F.linear(x.bfloat16(), x[0, 0].bfloat16())
wide @ wide  # matmul is not documented for float64
F.layer_norm(wide, [4])  # layer_norm is not documented for float64
x.double()  # gives float32
x.to("cpu", torch.float64), wide.double()
weight = x.bfloat16().requires_grad_()
weight.grad, optimiser = weight.detach(), torch_npu.optim.NpuFusedSGD([weight])
optimiser.step()  # float32 or float16
optimiser.zero_grad(True)  # set_to_none
torch.compile(lambda x: torch_npu.npu_swiglu(x) + 1, backend="aot_eager", fullgraph=True)(x)
"""


def test_check_reports_each_limit_at_its_line(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "lowland", "check", "--soc", "Ascend910B", "--json", "report.json", "program.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert ran.returncode == 1 and "Traceback" not in ran.stderr, ran.stderr
    for number, line in enumerate(PROGRAM.splitlines(), 1):
        expected = [words.strip() for words in line.partition("#")[2].split(";") if words]
        found = [each for each in report["findings"] if each["line"] == number]
        assert len(found) == len(expected), (line, found)
        assert all(any(words in each["message"] for each in found) for words in expected), (line, found)
    assert all(
        each["file"].endswith("program.py") and "from Ascend/" in each["notes"][0] for each in report["findings"]
    )


def test_every_limit_is_evaluated_on_a_sample_of_its_operator():
    broken = set()
    for limit in LIMITS:
        for name in filter(SAMPLES.__contains__, limit.operators.split()):
            given = inspect.signature(getattr(torch_npu, name)).bind(**SAMPLES[name]())
            given.apply_defaults()
            broken |= set() if limit.holds(SimpleNamespace(**given.arguments)) else {name}
    assert {"npu_interleave_rope", "npu_grouped_matmul"} <= broken and not {"npu_swiglu", "npu_rotary_mul"} & broken


def test_the_size_of_a_card_is_enforced():
    program = """
        import pytest, torch, torch_npu
        kept = torch.ones(40 << 20, dtype=torch.uint8, device="npu")
        for more in (kept.clone, lambda: kept + 1, lambda: torch.empty_like(kept), lambda: kept.resize_(80 << 20)):
            with pytest.raises(torch.OutOfMemoryError, match="^NPU out of memory. Tried to allocate .* 24.00 MiB free"):
                more()
        assert torch.npu.mem_get_info() == (24 << 20, 64 << 20) and kept.all()
        kept.to("npu:1")
        del kept
        torch.empty(64 << 20, dtype=torch.uint8, device="npu")
    """
    environment = os.environ | {"LOWLAND_ENFORCE_MEMORY": "1", "LOWLAND_DEVICE_GIB": "0.0625"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], env=environment, check=True)


def test_the_size_follows_the_chip(monkeypatch):
    monkeypatch.setenv("LOWLAND_ENFORCE_MEMORY", "1")
    for chip, size in [("Ascend910B4", 32), ("Ascend910B", 64), ("Ascend910_93", 64)]:
        monkeypatch.setenv("LOWLAND_SOC", chip)
        assert memory_limits.enforced_bytes() == size << 30
    monkeypatch.setenv("LOWLAND_SOC", "Ascend950")
    with pytest.raises(ValueError, match="set LOWLAND_DEVICE_GIB"):
        memory_limits.enforced_bytes()


def test_a_program_limits_itself():
    total = torch.npu.get_device_properties(5).total_memory
    torch.npu.memory._set_allocator_settings("expandable_segments:True")
    torch.npu.set_per_process_memory_fraction((torch.npu.memory_allocated(5) + 10_000) / total, 5)
    try:
        torch.ones(2000, device="npu:5")
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(3000, device="npu:5")
    finally:
        torch.npu.set_per_process_memory_fraction(1.0, 5)
    torch.ones(3000, device="npu:5")
    assert memory_limits.fraction_in("a:b, Per_Process_Memory_Fraction : 0.5") == 0.5
