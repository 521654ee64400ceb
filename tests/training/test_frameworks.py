"""The real Trainer and `accelerate launch`, each in a fresh process, on programs that do not mention npu."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from .programs import loop

pytest.importorskip("accelerate")
PROGRAMS = Path(__file__).with_name("programs")


def run(*arguments):
    # Beside a GPU, a program that does not ask for npu would get CUDA.
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "lowland", "run", *map(str, arguments)]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


def test_trainer_matches_the_cpu_and_resumes(tmp_path):
    pytest.importorskip("transformers")
    from ..llm import tiny_model

    options = "--max_steps 6 --save_steps 3 --logging_steps 1 --per_device_train_batch_size 4 --learning_rate 0.01"
    command = PROGRAMS / "trainer.py", tiny_model.save(tmp_path / "model", 1), *options.split(), "--output_dir"
    fused = "--optim", "adamw_torch_npu_fused"
    on_cpu = run(*command, tmp_path / "cpu", "--use_cpu")
    unbroken = run(*command, tmp_path / "npu", *fused)
    resumed = run(*command, tmp_path / "again", *fused, "--resume_from_checkpoint", tmp_path / "npu/checkpoint-3")
    assert (on_cpu["device"], unbroken["device"]) == ("cpu", "npu") and len(on_cpu["losses"]) == 6
    assert unbroken["losses"] == pytest.approx(on_cpu["losses"], rel=1e-4)
    assert resumed["losses"] == pytest.approx(unbroken["losses"], rel=1e-6)


def test_accelerate_on_two_ranks_matches_the_cpu_and_resumes(tmp_path):
    def launch():
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        options = "--num_processes", 2, "--main_process_port", port
        return run("-m", "accelerate.commands.launch", *options, PROGRAMS / "loop.py", tmp_path / "checkpoint")

    (model, optimiser, rows), expected = loop.problem(), []
    for batch in rows.split(8):
        (loss := loop.loss_of(model, batch)).backward()
        optimiser.step()
        optimiser.zero_grad()
        expected.append(loss.item())
    unbroken, resumed = launch(), launch()
    assert unbroken["where"] == "2 npu hccl" and unbroken["losses"] == pytest.approx(expected, rel=1e-4)
    assert resumed["losses"] == pytest.approx(unbroken["losses"][2:], rel=1e-6)
    assert resumed["draws"] == unbroken["draws"][2:]
