"""`--cuda`. A process has one accelerator for good, so each test starts its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DESCRIBE = "import torch; print(torch.cuda.get_device_name(), torch.cuda.device_count(), torch.ones(1).cuda().device)"


def python(*arguments, status=0, **variables):
    others = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if not entry.endswith("compat")]
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=inherited | {"PYTHONPATH": os.pathsep.join(others)} | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def lowland(*arguments, **keywords):
    return python("-m", "lowland", *arguments, **keywords)


def test_a_suite_written_for_a_gpu():
    plugin = "-p", "no:lowland", "-p", "lowland.pytest_plugin"  # whether or not the package is installed
    output = python(
        "-m", "pytest", *plugin, "--lowland-cuda", "--noconftest", "tests/device/on_cuda.py", CUDA_VISIBLE_DEVICES="0,1"
    )
    assert "runs cuda on the CPU, as NVIDIA H100" in output and " skipped" not in output


def test_pytorchs_own_samples():
    output = lowland("run", "--cuda", "-m", "tests.device.opinfo", "--device=cuda", "--cases=60", "--samples=2")
    assert "60 of 60 cases pass" in output


def test_the_gpu_is_named_as_people_write_it():
    assert lowland("run", "--cuda=rtx 4090", "-c", DESCRIBE) == "NVIDIA GeForce RTX 4090 1 cuda:0\n"


@pytest.mark.parametrize(("command", "status"), [("run", 1), ("check", 2)])
def test_an_unknown_gpu_is_refused(command, status):
    output = lowland(command, "--cuda=H1000", "-c", "print('ran')", status=status)
    assert "'H1000'; expected one of T4, A100" in output and "ran\n" not in output


def test_activation_after_pytorch_and_in_children():
    program = f"""
import subprocess, sys, torch, lowland, pytest
lowland.activate(cuda="A100")
lowland.activate(cuda=True)
pytest.raises(RuntimeError, lowland.activate, cuda="T4")
pytest.raises(ModuleNotFoundError, __import__, "torch_npu")
{DESCRIBE}
subprocess.run([sys.executable, "-c", {DESCRIBE!r}], check=True)
"""
    assert python("-c", program, LOCAL_WORLD_SIZE="2") == 2 * "NVIDIA A100-SXM4-80GB 2 cuda:0\n"


def test_activation_after_npu_is_refused():
    output = lowland("run", "-c", "import torch_npu, lowland; lowland.activate(cuda=True)", status=1)
    assert "already has another accelerator" in output


def test_hidden_gpus_stay_hidden():
    program = """
try:
    import torch_npu
except ImportError:
    import os, torch
os.environ["CUDA_VISIBLE_DEVICES"] = ""
assert not torch.cuda.is_available()
torch.ones(1).cuda()
"""
    assert "No CUDA GPUs are available" in lowland("run", "--cuda", "-c", program, status=1)


def test_check_finds_a_store_past_a_cuda_tensor(tmp_path):
    (tmp_path / "program.py").write_text("""
import torch, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1.0)

fill[(1,)](torch.empty(5, device="cuda"))
""")
    assert "program.py:6" in lowland("check", "--cuda", tmp_path / "program.py", status=1)


def test_training_over_nccl(tmp_path):
    """Two ranks, each with half of a batch, against one model that sees all of it."""
    (tmp_path / "train.py").write_text("""
import copy, os, pytest, torch, torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
assert dist.is_nccl_available() and dist.get_backend() == "nccl" and torch.cuda.device_count() == 2
pytest.raises(RuntimeError, dist.all_reduce, torch.ones(1))
torch.manual_seed(0)
whole, batch = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh()), torch.randn(8, 4)
copies = [nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).cuda() for _ in range(2)]
whole(batch).square().mean().backward()
replicated, sharded = nn.parallel.DistributedDataParallel(copies[0], device_ids=[rank]), fully_shard(copies[1])
for model in (replicated, sharded):
    model(batch.chunk(2)[rank].cuda()).square().mean().backward()
    found = [each.grad.full_tensor() if model is sharded else each.grad for each in model.parameters()]
    torch.testing.assert_close(found, [each.grad for each in whole.parameters()], check_device=False)
    torch.testing.assert_close(list(model.buffers()), list(whole.buffers()), check_device=False)
gloo = dist.new_group(backend="gloo")
for ones in (torch.ones(1), torch.ones(1).cuda()):
    dist.all_reduce(ones, group=gloo)
    assert ones.item() == 2 and dist.get_backend(gloo) == "gloo"
dist.monitored_barrier(gloo)
dist.barrier(device_ids=[rank])
dist.destroy_process_group()
print("matches")
""")
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"
    output = lowland("run", "--cuda", *launcher, "--rdzv-endpoint=127.0.0.1:0", tmp_path / "train.py")
    assert output.count("matches") == 2
