import csv
import json

import pytest
import torch
import triton
import triton.language as tl
from torch_npu import profiler


@triton.jit
def count_up(x, rounds, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(at)
    for _ in range(rounds):
        value = tl.sqrt(value + 2)
    tl.device_assert(rounds >= 0, "negative")
    tl.store(at, value)


def test_the_active_steps_are_written_as_a_trace_and_a_table(tmp_path):
    x = torch.ones(4, 64, device="npu")
    with profiler.profile(
        activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(wait=0, warmup=1, active=2, repeat=1, skip_first=1),
        on_trace_ready=profiler.tensorboard_trace_handler(tmp_path),
        record_shapes=True,
        experimental_config=profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1),
    ) as running:
        for _ in range(6):
            count_up[(4,)](x.view(-1), 20_000, 64)
            torch.empty_like(x).add_(x)
            torch.npu.synchronize()  # or a GPU's kernel could run in the next step
            running.step()
    (folder,) = tmp_path.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT")
    with open(folder / "kernel_details.csv") as table:
        rows = list(csv.DictReader(table))
    assert [row["Block Num"] for row in rows] == ["4", ""] * 2
    assert [row["Name"] for row in rows[::2]] == ["count_up"] * 2
    # Each round waits for the one before, and no processor takes a root in under a nanosecond.
    assert all(float(row["Duration(us)"]) > 20 for row in rows[::2])
    events = json.loads((folder / "trace_view.json").read_text())["traceEvents"]
    spans = [event for event in events if event.get("name") == "count_up" and event.get("cat") == "cpu_op"]
    assert [span["args"]["Input Dims"] for span in spans] == [[[256]]] * 2


def test_a_failed_launch_raises_its_own_error_and_is_recorded():
    x = torch.ones(64, device="npu")
    with profiler.profile() as running, pytest.raises(RuntimeError, match="negative"):
        count_up[(1,)](x, -1, 64, debug=True)
    assert "count_up" in running.key_averages().table()
