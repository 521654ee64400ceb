import json
import subprocess
import sys

from lowland.cli.bench.collectives import OPERATIONS


def test_the_benchmark_checks_and_times_every_operation():
    options = ["--ranks", "2", "--sizes", "4K", "--quant-shape", "2", "128", "--seconds", "0.001", "--json", "--busy"]
    command = [sys.executable, "-m", "lowland", "bench", "collectives", *options, "--operations", *OPERATIONS]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert [(row["operation"], row["bytes"]) for row in rows] == list(zip(OPERATIONS, [4096] * 5 + [1024], strict=True))
    assert all(row["hccl"] > 0 and row["gloo"] > 0 for row in rows) and rows[0]["c"] > 0
