"""Programs for test_runaways.py, since each ends its GPU context. No kernel here runs past about 20 s on a GPU."""

import atexit
import os
import signal
import sys
import threading
import time

import torch
import triton
import triton.language as tl

from lowland.jit.arguments import Memory

EMULATED = "EMULATED_ARCH" in os.environ
STRAY = tl.constexpr(1 if EMULATED else 1 << 44)  # the emulator survives only a misaligned address


@triton.jit
def polls(flag, out):
    trips = 0
    while tl.load(flag, volatile=True) == 0 and trips < 10_000_000:
        trips += 1
    tl.store(out, 7)


@triton.jit
def locks(flag, out):
    trips = 0
    while tl.atomic_cas(out, 1, 2) != 1 and trips < 10_000_000:
        trips += 1


@triton.jit
def counts(flag, out):
    total = tl.load(out)
    for i in range(tl.load(flag) + 500_000_000):
        total = total * total + i
    tl.store(out, total)


@triton.jit
def nests(flag, out):
    total = tl.load(out)
    for i in range(1000):
        for j in range(1000):
            for k in range(1000):
                total = total * total + i + j + k
    tl.store(out, total)


@triton.jit
def multiplies(flag, out):
    lanes = tl.arange(0, 64)
    factors = out.to(tl.pointer_type(tl.float16)) + 64 * lanes[:, None] + lanes[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for _ in range(tl.load(flag) + 100_000_000):
        total = tl.dot(tl.load(factors), tl.load(factors + 4096), total)
        factors += tl.num_programs(1) * 8192 - 8192
    tl.store(out, tl.sum(total).to(tl.int32))


@triton.jit
def wild(flag, out):
    tl.store((out.to(tl.int64) + STRAY).to(out.dtype), 1)


@triton.jit
def innocent(flag, out):
    tl.store(out, 1)


def arguments():
    return [Memory(each.data_ptr(), each.dtype, "cuda:0") if EMULATED else each for each in (flag, out)]


def launch(kernel, programs=1):
    kernel[(programs,)](*arguments())


def ready():
    print("ready", flush=True)


def in_item():
    kernel = globals()[sys.argv[2]]
    if EMULATED:  # where the launch itself is the wait
        kernel.warmup(*arguments(), grid=(1,))._init_handles()
        ready()
    launch(kernel)
    ready()
    print("result", out[0].item())


def in_synchronize():
    launch(counts, 100)
    ready()
    torch.cuda.synchronize()


def in_huge_grid():
    try:
        launch(innocent)
        ready()
        innocent[(2**31 - 1, 16)](*arguments())
    except KeyboardInterrupt:
        print("interrupted, and the GPU still holds", out[0].item())


def in_graph():
    launch(innocent)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch(counts)
    graph.replay()
    ready()
    print("result", out[0].item())


def at_exit():
    atexit.register(torch.cuda.synchronize)
    launch(counts)
    ready()
    time.sleep(20)


def after_restoring_the_handler():
    launch(counts)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ready()
    print("result", out[0].item())


def with_own_handler():
    signal.signal(signal.SIGINT, lambda *_: print("handled"))
    launch(polls)
    threading.Timer(2, flag.fill_, (1,)).start()
    ready()
    print("result", out[0].item())


def launched_afterwards():
    flag[0] = 1
    launch(polls)
    out.zero_()[0].item()
    flag[0] = 0
    try:
        ready()
        time.sleep(20)
    except KeyboardInterrupt:
        launch(polls)
        threading.Timer(1.5, flag.fill_, (1,)).start()
        print("result", out[0].item())


def fault():
    launch(innocent)
    launch(wild)
    print("result", out[0].item())


def fault_in_thread():
    thread = threading.Thread(target=fault)
    thread.start()
    thread.join()


def other_error():
    launch(innocent)
    raise RuntimeError("unrelated")


signal.signal(signal.SIGINT, signal.default_int_handler)
flag, out = torch.zeros(1, dtype=torch.int32), torch.zeros(4096, dtype=torch.int32)
if not EMULATED:
    flag, out = flag.pin_memory(), out.cuda()
globals()[sys.argv[1]]()
