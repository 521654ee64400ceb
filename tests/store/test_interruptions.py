"""Ctrl-C, wherever a call or a daemon's start can wait."""

import contextlib
import fcntl
import gc
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lowland._core.store import start_of
from lowland.store import Store
from lowland.store.daemon import PROGRAM, connect

MIB = 1 << 20


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler, after=0.05):
    gc.collect()  # Python swallows an exception that a handler raises inside the finaliser of other tests' garbage
    before = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, before)


def assert_interrupted(call, after=0.05):
    """Each call here would otherwise take 10 s or more. The limit leaves room for a busy machine."""
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt), signalled(after=after):
        call()
    assert time.monotonic() - start < 5


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@pytest.mark.parametrize(
    "call",
    [
        lambda store, _: Store(),
        lambda store, _: store.put("new", b"x"),
        lambda store, _: store.get("key"),
        lambda store, _: store.exists([f"{number:256}" for number in range(16384)]),  # more than the socket holds
        lambda store, _: store.status(),
        lambda store, _: store.pinned(["key"]).__enter__(),
        lambda _, memcache: memcache.batch_alloc(["new"], [1]),
        lambda _, memcache: memcache.batch_write_finish(["open"], [0]),
        lambda _, memcache: memcache.remove("absent"),
    ],
)
def test_a_call_that_waits_for_the_daemon(serve, memcache, call):
    daemon = serve()
    with Store() as store:
        assert store.put("key", b"value") and memcache.init(0) == 0 and memcache.batch_alloc(["open"], [1]) != [0]
        freeze(daemon.process)
        assert_interrupted(lambda: call(store, memcache))
        daemon.process.send_signal(signal.SIGCONT)
        assert store.get("key") == memcache.get("key") == b"value" and memcache.batch_add_lease(["key"]) == [0]


def test_a_call_on_another_thread(serve):
    """Or the program would wait for that thread before it could exit."""
    daemon = serve()
    with Store() as store, ThreadPoolExecutor(1) as threads:
        freeze(daemon.process)
        with signalled(after=0.5):  # the handler stays, since a job in the background ignores the signal
            with pytest.raises(KeyboardInterrupt):
                getting = threads.submit(store.get, "key")
                time.sleep(10)
            assert isinstance(getting.exception(5), KeyboardInterrupt)


def test_a_call_that_waits_for_another_threads(serve, memcache):
    daemon = serve()
    memcache.init(0)
    memcache.batch_alloc(["first"], [1])
    freeze(daemon.process)
    other = threading.Thread(target=memcache.batch_alloc, args=(["second"], [1]))
    other.start()
    other.join(0.1)
    with pytest.raises(SystemExit), signalled(lambda *_: sys.exit()):  # a handler of its own leaves the other alone
        memcache.batch_add_lease(["key"])
    daemon.process.send_signal(signal.SIGCONT)
    other.join()
    assert memcache.batch_write_finish(["first", "second"], [0, 0]) == [0, 0]


def test_a_connection_to_a_full_queue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as first:
        server.bind("socket")
        server.listen(0)
        first.connect("socket")
        assert_interrupted(lambda: Store("socket"))
        with pytest.raises(TimeoutError):
            Store("socket", timeout=0.05)


def test_a_private_daemon_that_is_slow_to_start(own_default_socket):
    own_default_socket.parent.mkdir(0o700)
    with open(f"{own_default_socket}.lock", "w") as lock:  # as the last daemon holds it until it has gone
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert_interrupted(Store)
    with Store() as store:
        assert store.put("key", b"x")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_copy(serve, threads):
    serve("64MiB")
    with Store(threads=threads) as store, contextlib.closing(connect(threads=threads)) as client:
        store.put("key", bytes(48 * MIB))
        target = memoryview(mmap.mmap(-1, 48 * MIB))
        assert_interrupted(lambda: store.get_many_into(["key"] * 16384, [target] * 16384), after=0.3)
        client.lease(["key"], 0)
        address, start = client.describe(["key"])[0][2], start_of(target)
        assert_interrupted(lambda: client.read([address] * 16384, [start] * 16384, [48 * MIB] * 16384, 0))
        client.release(["key"])
        assert store.put("all", bytes(64 * MIB))  # nothing is still held


def test_a_handler_that_does_not_raise_may_use_the_store(serve, memcache, caplog):
    daemon, seen = serve(), []

    def handler(*_):
        daemon.process.send_signal(signal.SIGCONT)
        seen.extend([memcache.get("key"), memcache.batch_add_lease(["key"])])

    assert memcache.init(0) == memcache.put("key", b"value") == 0 and memcache.batch_alloc(["first"], [1]) != [0]
    freeze(daemon.process)
    with signalled(handler, after=0.2):
        assert memcache.batch_alloc(["second"], [1]) != [0]
    assert seen == [b"value", [-3000]] and "a handler cannot use leases" in caplog.text


def test_a_wait_for_another_host(cluster):
    first, _ = cluster.start(2, "--host-timeout=20")
    freeze(cluster.hosts[1].process)
    assert_interrupted(lambda: first.remove("key"))


def test_a_daemons_start_leaves_no_socket(tmp_path):
    """The signal is waiting from the first, since this daemon would start in less time than it takes to send one."""

    def with_signal():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.raise_signal(signal.SIGINT)

    command = [PROGRAM, f"--socket={tmp_path}/socket", "--memory=64MiB", "--commit"]
    result = subprocess.run(command, preexec_fn=with_signal, capture_output=True, text=True, timeout=30)
    assert "stopped before serving" in result.stderr and not (tmp_path / "socket").exists()


def test_a_benchmark_leaves_no_files(tmp_path, eventually):
    command = [sys.executable, "-m", "tools.store.bench", "--index", "3000000"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as benchmark:
        (path,) = eventually(lambda: list(tmp_path.glob("lowland-*/socket")))
        eventually(lambda: Store(path).status()["keys"])
        benchmark.send_signal(signal.SIGINT)
        assert benchmark.wait(10) != 0
    assert not list(tmp_path.glob("lowland-*"))


@pytest.mark.skipif(not (torch.version.cuda and os.path.exists("/dev/nvidiactl")), reason="needs a GPU")
@pytest.mark.parametrize("busy", ["current", "default"])
def test_a_wait_for_queued_kernels(store, busy):
    value, side = torch.ones(100, device="cuda"), torch.cuda.Stream()
    store.put("first", value)
    stream = side if busy == "current" else torch.cuda.default_stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(6_000_000_000)  # about 3 s
    with torch.cuda.stream(side):
        assert_interrupted(lambda: store.put("second", value))
    assert not stream.query()
    torch.cuda.synchronize()
    store.put("third", value)
    assert "third" in store and "second" not in store
