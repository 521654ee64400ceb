"""interrupted.py CASE...: sends itself Ctrl-C in each case, and prints how many seconds it took to be obeyed."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import triton
import triton.language as tl

from lowland.check.launches import checking
from lowland.check.watch import Settings


@triton.jit
def spin(x, trips, only):
    total = tl.load(x + tl.arange(0, 64))
    if (only < 0) | (tl.program_id(0) == only):
        for _ in range(trips):
            total = tl.sin(total) + 1
    tl.store(x + tl.arange(0, 64), total)


@triton.jit
def poll(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@triton.jit
def add(x, trips):
    for _ in range(trips):
        tl.atomic_add(x + tl.arange(0, 4096), 1.0)


@triton.jit
def talk(trips):
    for trip in range(trips):
        tl.device_print("trip", trip)


def interrupt(work, once=lambda: True):
    sent = []

    def send():
        time.sleep(0.15)
        while not once():
            time.sleep(0.01)
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=send).start()
    try:
        work()
    except KeyboardInterrupt:
        return time.monotonic() - sent[0]
    raise AssertionError("it ran to its end")


FOREVER = 1 << 60


def endless(grid, only=-1):
    x = np.zeros(64, "f")
    spin[(2,)](x, 1 << 40, 9)
    return interrupt(lambda: spin[(grid,)](x, FOREVER, only))


def one_program():
    return endless(1)


def many_programs():
    return endless(1 << 30)


def only_the_last_program():
    return endless(64, only=63)


@triton.jit
def remainders(x, trips):
    total = tl.load(x)
    for _ in range(trips):
        total += (total + 1e300) % 3e-300
    tl.store(x, total)


def in_the_maths_library():
    remainders[(0,)](np.ones(1), FOREVER)
    return interrupt(lambda: remainders[(1,)](np.ones(1), FOREVER))


def polling():
    poll[(1,)](np.ones(1, "i"))
    return max(interrupt(lambda grid=grid: poll[(grid,)](np.zeros(1, "i"))) for grid in (1, 8))


def holding_locks():
    x = np.zeros(4096, "f")
    add[(0,)](x, FOREVER)
    seconds = interrupt(lambda: add[(8,)](x, FOREVER))
    x[:] = 0
    add[(8,)](x, 3)
    assert (x == 24).all()
    return seconds


def printing():
    talk[(0,)](FOREVER)
    kept = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    seconds = interrupt(lambda: talk[(2,)](FOREVER))
    os.dup2(kept, 1)
    return seconds


def after_a_fork():
    one_program()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return 0
    many_programs()
    os._exit(0)


def with_a_handler_that_returns():
    """It runs in the midst of the kernel, which then goes on, even though the handler launches another."""

    @triton.jit
    def sort_until(x, flag):
        at = tl.arange(0, 512)
        tile = tl.load(x + at)
        while tl.load(flag, volatile=True) == 0:
            tile = tl.flip(tl.sort(tile), 0)
        tl.store(x + at, tl.sort(tile))

    def handle(*_):
        sort_until[(1,)](np.zeros(512, "i"), np.ones(1, "i"))
        flag[0] = 1

    x, flag = np.arange(512, dtype="i")[::-1].copy(), np.zeros(1, "i")
    sort_until[(0,)](x, flag)
    before = signal.signal(signal.SIGINT, handle)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    sort_until[(1,)](x, flag)
    signal.signal(signal.SIGINT, before)
    assert (x == np.arange(512)).all()
    return 0


@triton.jit
def long_for_the_compiler(x, TRIPS: tl.constexpr):
    at = tl.arange(0, 64)
    for trip in tl.static_range(TRIPS):
        tl.store(x + trip * 64 + at, tl.sin(tl.load(x + trip * 65 + at, mask=at < tl.load(x).to(tl.int32))))


def compiling():
    temporary, x = Path(os.environ["TMPDIR"]), np.zeros(1, "f")
    return interrupt(lambda: long_for_the_compiler[(0,)](x, 2000), lambda: any(temporary.glob("*/log")))


def compiling_on_another_thread():
    """The program then exits."""
    thread = threading.Thread(target=long_for_the_compiler[(0,)], args=(np.zeros(1, "f"), 2000), daemon=True)
    thread.start()

    def wait():
        while thread.is_alive():  # join() misses a signal that the system hands to another thread
            time.sleep(0.05)

    return interrupt(wait, lambda: any(Path(os.environ["TMPDIR"]).glob("*/log")))


def under_the_checker():
    with checking(Settings()):
        return max(one_program(), holding_locks())


def compiling_for_a_gpu():
    source = triton.compiler.ASTSource(long_for_the_compiler, {"x": "*fp32"}, {"TRIPS": 1000})
    kernel = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
    return interrupt(kernel._init_handles)


def generating_code():
    """Between tracing and the C compiler."""
    source = triton.compiler.ASTSource(long_for_the_compiler, {"x": "*fp32"}, {"TRIPS": 4000})
    main = threading.get_ident()

    def generate():
        while True:
            triton.compile(source, triton.backends.compiler.GPUTarget("cpu", 0, 0))

    return interrupt(generate, lambda: sys._current_frames()[main].f_code.co_name == "_generate")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for case in sys.argv[1:]:
        if case == "torch":
            import torch  # noqa: F401
        else:
            print(case, round(globals()[case](), 2), flush=True)
