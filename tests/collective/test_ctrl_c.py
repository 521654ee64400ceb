"""Ctrl-C ends whatever a rank waits for, on whichever thread, and the other ranks are told."""

import os
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist


def press_ctrl_c(after):
    """Returns a list that will hold when."""
    pressed = []
    threading.Timer(after, lambda: (pressed.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT))).start()
    return pressed


def expect_interruption(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pressed = press_ctrl_c(0.3)
        try:
            call()
        finally:
            time.sleep(0.01)  # a call that fails because of Ctrl-C is followed by KeyboardInterrupt
    assert time.monotonic() - pressed[0] < 3  # a second, and room for a loaded machine


def on_another_thread(call):
    def run():
        with pytest.raises(dist.DistBackendError, match="interrupted"):
            call()
        ended.set()

    ended = threading.Event()
    threading.Thread(target=run, daemon=True).start()
    try:
        time.sleep(30)
    finally:
        assert ended.wait(30)


def be_interrupted(rank, size, call):
    ones = torch.ones(1).npu()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).npu()) if call == "backward" else None
    calls = {
        "sync": lambda: dist.all_reduce(ones),
        "async": lambda: dist.all_reduce(ones, async_op=True).wait(),
        "recv": lambda: dist.recv(ones, 1),
        "future": lambda: dist.all_reduce(ones, async_op=True).get_future().wait(),
        "future of recv": lambda: dist.irecv(ones, 1).get_future().wait(),
        "synchronize": lambda: (dist.all_reduce(ones, async_op=True), torch.npu.synchronize()),
        "backward": lambda: model(ones).backward(),
        "thread": lambda: on_another_thread(dist.barrier),
    }
    dist.barrier()
    if rank == 0:
        return expect_interruption(calls[call])
    with pytest.raises(dist.DistBackendError, match="rank 0 was interrupted"):
        dist.recv(ones, 0)


@pytest.mark.parametrize(
    ("hosts", "call"),
    [(2, call) for call in ("sync", "async", "recv", "future", "future of recv", "synchronize", "backward", "thread")]
    + [((0, 1), call) for call in ("sync", "recv", "future")],
    ids=str,
)
def test_ctrl_c_ends_a_wait(ranks, hosts, call):
    ranks(be_interrupted, hosts, call)


def keep_own_handler(rank, size):
    presses = []
    signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    dist.barrier()
    press_ctrl_c(0.2)
    time.sleep(0.8 * rank)
    (total,) = dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    assert (total.item(), presses) == (2, [1])


def test_a_handler_that_does_not_raise_ends_nothing(ranks):
    ranks(keep_own_handler, 2)


def join_alone(rank, size, own_rank, port):
    method = f"tcp://127.0.0.1:{port}" if port else f"file://{os.getcwd()}/store"
    expect_interruption(lambda: dist.init_process_group("hccl", method, rank=own_rank, world_size=2))


@pytest.mark.parametrize("own_rank", [0, 1])
@pytest.mark.parametrize("store", ["tcp", "file"])
def test_ctrl_c_ends_the_wait_for_the_other_ranks(ranks, own_rank, store, free_port):
    ranks(join_alone, 1, own_rank, free_port * (store == "tcp"), join=False)


def join_unreachable_host(rank, size):
    if rank == 1:
        os.environ["HCCL_SOCKET_IFNAME"] = "absent"
    store = dist.FileStore("store")

    def join():
        dist.init_process_group("hccl", store=store, rank=rank, world_size=size)

    store.set(f"ready{rank}", "")
    store.wait(["ready0", "ready1"])
    pytest.raises(RuntimeError, join).match("matches none") if rank else expect_interruption(join)


def test_ctrl_c_ends_the_wait_for_another_hosts_connection(ranks):
    ranks(join_unreachable_host, (0, 1), join=False)


def leave_with_a_send_in_flight(rank, size):
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match="rank 0 left with calls in flight"):
            dist.barrier()
        return
    dist.isend(torch.ones(1 << 20), 1)

    def clean_up():
        try:
            time.sleep(30)
        finally:
            dist.destroy_process_group()

    expect_interruption(clean_up)


def test_cleaning_up_after_ctrl_c_does_not_wait_for_calls_in_flight(ranks):
    ranks(leave_with_a_send_in_flight, 2)


def clean_up_on_signal(rank, size):
    def handler(*_):
        dist.destroy_process_group()
        raise InterruptedError

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3 if rank == 0 else 0)
    with pytest.raises(dist.DistBackendError, match="rank 0") if rank else pytest.raises(InterruptedError):
        dist.recv(torch.ones(1), 0) if rank else dist.barrier()


def test_a_signal_handler_may_destroy_the_group_in_a_wait(ranks):
    ranks(clean_up_on_signal, 2)
