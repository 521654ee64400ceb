import os
import subprocess
import sys

PROGRAM = """
import sys
from unittest import mock
import torch
import torch.distributed as dist
from torch.cuda.amp import GradScaler

assert torch.cuda.is_available() and torch.cuda.device_count() == torch.npu.device_count()
torch.cuda.set_device(torch.device("cuda:0"))
made = [
    torch.ones(2, device="cuda"),
    torch.ones(2).cuda(),
    torch.ones(2).to(torch.device("cuda", 0), torch.half),
    torch.ones(2).new_zeros(2, device="cuda:0"),
    torch.randn(2, device="cuda", generator=torch.Generator("cuda")),
    torch.nn.Linear(2, 2, device="cuda").weight,
    torch.nn.Linear(2, 2).to("cuda").weight,
]
with torch.device("cuda"), torch.cuda.device("cuda:0"), torch.cuda.stream(torch.cuda.Stream("cuda")):
    made.append(torch.empty(2))
torch.save(torch.ones(2), "cuda")
made.append(torch.load("cuda", map_location="cuda"))
assert all(each.device.type == "npu" and each.is_cuda for each in made), made
assert not torch.ones(2).is_cuda and isinstance(torch.default_generator, torch.Generator)

dist.init_process_group("nccl", init_method=f"file://{sys.argv[1]}/store", rank=0, world_size=1)
assert dist.get_backend() == "hccl"
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda(), device_ids=[0])
optimiser, scaler, losses = torch.optim.Adam(model.parameters(), 0.05), GradScaler(2.0), []
for _ in range(5):
    optimiser.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        output = model(torch.ones(3, 4, device="cuda"))
    assert output.dtype == torch.bfloat16
    losses.append((output.float() - 5).square().mean())
    scaler.scale(losses[-1]).backward()
    scaler.step(optimiser)
    scaler.update()
torch.cuda.synchronize("cuda")
assert losses[-1] < losses[0]
dist.destroy_process_group()

with mock.patch("torch.cuda.device_count", lambda: 99):
    assert torch.cuda.device_count() == 99
assert torch.cuda.device_count() == torch.npu.device_count()
torch.cuda.is_available = lambda: False  # as SGLang does, to choose its Ascend back end
assert not torch.cuda.is_available()
"""


def test_a_program_for_cuda_trains_on_the_npu(tmp_path):
    environment = os.environ | {"TORCH_TRANSFER_TO_NPU": "1"}
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], env=environment, cwd=tmp_path, check=True)
