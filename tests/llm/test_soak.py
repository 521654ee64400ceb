"""tools/soak.py finds real leaks. The manual's tests show that it passes without one."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]

LEAKER = """
import mmap, sys, threading, time
kept = []
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""
LEAKS = {
    "memory": "kept.append(b'x' * 400_000)",
    "shared memory": "kept.append(mmap.mmap(-1, 400_000)); kept[-1].write(bytes(400_000))",
    "descriptors": "kept.append(open('/dev/null'))",
    "threads": "threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    "nothing": "kept[:] = [b'x' * 400_000, open('/dev/null')]",
}

LEAKY_SOAK = """
import functools, torch
from tools import soak

def serve_and_leak(*arguments, kept=[], serve_one=soak.serve_one):
    serve_one(*arguments)
    kept.append(b"x" * 1_000_000)  # more than free lists left by the warm-up can hide

soak.SAMPLES, soak.serve_one = 6, serve_and_leak
torch.multiprocessing.spawn = functools.partial(torch.multiprocessing.start_processes, start_method="fork")
soak.main()
"""


@pytest.mark.parametrize("leaked", LEAKS)
def test_each_kind_of_leak_is_seen(leaked, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    soak, samples = importlib.import_module("tools.soak"), []
    with subprocess.Popen([sys.executable, "-c", LEAKER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as leaker:
        for _ in range(soak.SAMPLES):
            os.write(leaker.stdin.fileno(), f"{LEAKS[leaked]}\n".encode())
            leaker.stdout.readline()
            samples.append(soak.usage(leaker.pid))
    assert soak.has_grown(samples) == (leaked != "nothing"), samples


def test_a_rank_that_leaks_fails_the_run(monkeypatch):
    """The ranks are forked, so that they have the leak, and read these as their parent starts."""
    monkeypatch.setenv("LOWLAND_BACKEND", "cpu")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    command = [sys.executable, "-c", LEAKY_SOAK, "--minutes", "0.001"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "has grown" in done.stderr and "no growth" not in done.stdout, done.stderr
