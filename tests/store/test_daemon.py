"""The daemon's life, its command line, and clients that misbehave."""

import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM, connect
from lowland.store.programs import start_child

MIB = 1 << 20
HELLO, EXISTS, RESERVE, COMMIT, STATUS = 1, 3, 6, 8, 13
GPU_WRITES = 2
STRANGER = 61234
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


def lowland(*arguments):
    return subprocess.run([sys.executable, "-m", "lowland", "store", *arguments], capture_output=True, text=True)


def request(op, *items, flags=0, argument=0):
    body = b"".join(struct.pack("<QH", number, len(key)) + key for number, key in items)
    return struct.pack("<IHHII", len(body), op, flags, len(items), argument) + body


def committed_bytes(pid):
    (pool,) = (path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd" in os.path.realpath(path))
    return pool.stat().st_blocks * 512


class Raw:
    """A client that speaks the protocol by hand."""

    def __init__(self, path, greet=True):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(os.path.relpath(path))
        self.replies = self.socket.makefile("rb")
        assert not greet or self.ask(request(HELLO, (0, b"raw"), argument=1))[0] == 0

    def ask(self, message):
        self.socket.sendall(message)
        size, status = struct.unpack("<II", self.replies.read(8))
        return status, self.replies.read(size)

    def close(self):
        self.replies.close()
        self.socket.close()


@pytest.fixture(autouse=True)
def short_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_serve_status_and_stop(own_default_socket):
    assert "serving a store of 4 MiB" in lowland("serve", "--memory", "4 MiB", "--detach").stdout
    with Store() as store:
        store.put("key", bytes(MIB))
    assert "1 MiB of 4 MiB used" in lowland("status").stdout
    assert json.loads(lowland("status", "--json", "--socket", str(own_default_socket)).stdout)["keys"] == 1
    second = lowland("serve")
    assert second.returncode == 3 and "already being served" in second.stderr
    assert lowland("stop").returncode == 0 and not own_default_socket.exists()
    stopped = lowland("status")
    assert stopped.returncode == 1 and "no store is running" in stopped.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--memory", "lots"], "--memory is 'lots'"),
        (["--memory", "0"], "at least 4KiB"),
        (["--memory"], "--memory needs a value"),
        (["--colour"], "unknown option '--colour'"),
        (["--disk", "folder"], "go together"),
        (["--disk", "precious", "--disk-size", "1M"], "cannot open the folder precious"),
        (["--socket", "precious"], "is not a socket"),
        (["--socket", "absent/socket"], "No such file"),
        (["--socket", "socket", "--group", "no such group"], "there is no group"),
        (["--metrics", "no port"], "--metrics"),
        (["--idle-exit", "-1"], "positive number"),
        (["--metrics-keys"], "needs --metrics"),
        (["--stale-disk"], "needs --disk"),
        (["--end-with-donors", "--disk", "folder", "--disk-size", "1M"], "cannot go with"),
    ],
)
def test_bad_options_are_named(arguments, message):
    Path("precious").write_text("kept")
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=30)
    assert result.returncode != 0 and message in result.stderr and Path("precious").read_text() == "kept"


def test_the_first_of_many_clients_starts_one_private_store(fork, capfd):
    assert [child.wait() for child in [fork(lambda key: Store().put(key, b"x"), key) for key in "abcd"]] == [0] * 4
    (line,) = capfd.readouterr().err.splitlines()
    assert "started a private store" in line and "30 minutes" in line
    with Store() as store:
        status = store.status()
    assert (
        status["keys"] == 4 and status["memory_bytes"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 4
    )
    assert committed_bytes(status["pid"]) <= 4 * MIB


def test_commit_takes_the_memory_at_the_start(serve):
    assert committed_bytes(serve("16MiB", "--commit").process.pid) == 16 * MIB


def test_a_dead_private_store_is_reported_and_then_replaced(eventually):
    with Store() as store:
        store.put("key", b"x")
        os.kill(store.status()["pid"], signal.SIGKILL)
        with pytest.raises(ConnectionError):
            eventually(lambda: "key" not in store)
        assert "key" not in store and store.status()["private"]


def test_a_named_socket_is_never_started(tmp_path):
    with pytest.raises(ConnectionError, match="no store is running at .*absent"):
        Store(tmp_path / "absent")


def test_a_default_folder_that_others_can_write_is_refused(own_default_socket):
    own_default_socket.parent.mkdir()
    own_default_socket.parent.chmod(0o777)
    with pytest.raises(PermissionError, match="not a folder of this user's alone"):
        Store()


def test_a_socket_with_a_long_path(serve, tmp_path):
    (tmp_path / ("x" * 200)).mkdir()
    serve(socket=tmp_path / ("x" * 200) / "socket")
    with Store() as store:
        assert store.put("key", b"x")


def test_an_idle_daemon_exits_but_not_under_a_client(serve):
    daemon = serve("1MiB", "--idle-exit", 1.5)
    with Store() as store:
        time.sleep(2)
        assert store.put("key", b"x")
    assert daemon.process.wait(30) == 0


@pytest.mark.parametrize("start", [lambda command: subprocess.Popen([*command, "--with-parent"]), start_child])
def test_a_daemon_follows_its_parent_process_and_not_the_thread_that_started_it(fork, eventually, start):
    def parent():
        def start_and_await():
            daemon = start([PROGRAM, "--socket=socket", "--memory=1MiB"])
            eventually(Path("socket").exists)
            return daemon

        with ThreadPoolExecutor(1) as threads:
            daemon = threads.submit(start_and_await).result()
        with pytest.raises(subprocess.TimeoutExpired):
            daemon.wait(0.3)
        signal.raise_signal(signal.SIGKILL)

    assert fork(parent).wait() == -signal.SIGKILL
    eventually(lambda: not Path("socket").exists())


def test_a_daemon_that_is_out_of_descriptors_says_so(serve, capfd, eventually):
    daemon = serve()
    limit = len(os.listdir(f"/proc/{daemon.process.pid}/fd")) + 8
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    stores = []
    for _ in range(3):
        with pytest.raises(RuntimeError, match=f"out of file descriptors: its limit is {limit}"):
            while True:
                stores.append(Store(timeout=10))
    assert stores[0].put("key", b"x") and capfd.readouterr().err.count("out of file descriptors") == 1
    while stores:
        stores.pop().close()
    eventually(lambda: "out of file descriptors" in lowland("status").stdout)


def test_clients_fail_while_the_daemon_is_away_and_then_reconnect(serve):
    daemon = serve()
    with Store() as store:
        store.put("key", b"old")
        daemon.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.1, daemon.process.kill).start()
        with pytest.raises(ConnectionError, match="gone away"):  # in mid-call, and not by the timeout
            store.get("key")
        daemon.end()
        with pytest.raises(ConnectionError, match="no store is running"):
            store.get("key")
        daemon.start()
        assert store.put("key", b"new")
        daemon.restart()
        assert store.put("key", b"newer") and store.get("key") == b"newer"


def test_a_late_reply_is_not_taken_for_the_next(serve):
    daemon = serve()
    with Store(timeout=1) as store:
        store.put_many(["a", "b"], [b"1", b"2"])
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        with pytest.raises(TimeoutError, match="did not answer within 1 s"):
            store.get("a")
        daemon.process.send_signal(signal.SIGCONT)
        assert store.get("b") == b"2"


def test_a_dead_clients_space_comes_back_though_its_child_lives(store, fork, eventually):
    store.put("leased", bytes(2 * MIB))
    ends = os.pipe()

    def hold():
        client = connect()
        client.lease(["leased"], 0)
        if os.fork():
            client.reserve(["reserved"], [6 * MIB], 0)
        os.close(ends[1])
        os.read(ends[0], 1)

    holder = fork(hold)
    eventually(lambda: store.status()["held_bytes"] == 8 * MIB)
    holder.kill()
    eventually(lambda: store.status()["held_bytes"] == 0)
    assert store.put("reserved", bytes(8 * MIB))
    os.close(ends[1])


def test_space_that_a_gpu_may_be_filling_waits_for_the_process_to_go(serve, fork, eventually):
    daemon = serve()

    def reserve_and_hang_up():
        client = Raw(daemon.socket)
        client.ask(request(RESERVE, (MIB, b"key"), flags=GPU_WRITES))
        client.close()
        signal.pause()

    writer = fork(reserve_and_hang_up)
    with Store() as store:
        eventually(lambda: [store.status()[name] for name in ("held_bytes", "unfinished")] == [MIB, 0])
        writer.kill()
        eventually(lambda: store.status()["held_bytes"] == 0)


def test_forks_beside_busy_threads(store, fork):
    done = threading.Event()

    def churn():
        while not done.is_set():
            store.put("busy", bytes(MIB)), store.remove("busy")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        codes = [fork(store.put, str(number), bytes([number]) * 100).wait() for number in range(10)]
    finally:
        done.set()
        thread.join()
    assert codes == [0] * 10 and [store.get(str(number)) for number in range(10)] == [
        bytes([number]) * 100 for number in range(10)
    ]


def test_stalled_clients_block_no_other(serve):
    daemon = serve()
    silent, halfway, writer, deaf = Raw(daemon.socket, greet=False), *(Raw(daemon.socket) for _ in range(3))
    halfway.socket.sendall(request(EXISTS, (0, b"key"))[:-2])
    hold = struct.unpack_from("<I", writer.ask(request(RESERVE, (MIB, b"key")))[1], 4)[0]
    deaf.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            deaf.socket.sendall(request(STATUS) * 100)
    with Store() as store:
        assert store.put("key", b"the first to finish wins")
        assert writer.ask(request(COMMIT, (hold, b"")))[1][0] == 2
        assert store.get("key") == b"the first to finish wins"
    assert halfway.ask(b"ey")[1][0] == 0
    silent.close()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (struct.pack("<IHHII", 2**32 - 1, EXISTS, 0, 1, 0), b"cannot take"),
        (struct.pack("<IHHII", 11 * 16385, EXISTS, 0, 16385, 0), b"expected 0 to 16384"),
        (request(EXISTS, (0, b"k" * 257), (0, b"k")), b"key of 257 bytes"),
        (request(RESERVE, (2**40 + 1, b"key")), b"at most 1 TiB"),
        (request(COMMIT, (99, b"")), b"no such hold"),
        (request(HELLO, (0, b"raw"), argument=2), b"version 2"),
        (b"GET / HTTP/1.1\r\n\r\n", b"unknown request"),
    ],
)
def test_a_bad_message_is_refused_at_once_and_its_space_is_not_reused(serve, eventually, message, reason):
    client = Raw(serve().socket)
    client.ask(request(RESERVE, (MIB, b"held")))
    status, body = client.ask(message)
    assert status != 0 and reason in body and client.replies.read() == b""
    with Store() as store:
        assert store.status()["held_bytes"] == MIB
        client.close()
        eventually(lambda: store.status()["held_bytes"] == 0)


def test_a_client_cannot_shrink_the_pool(serve):
    client = Raw(serve().socket, greet=False)
    client.socket.sendall(request(HELLO, (0, b"raw"), argument=1))
    (pool,) = socket.recv_fds(client.socket, 100, 1)[1]
    with pytest.raises(PermissionError):
        os.ftruncate(pool, 0)


@needs_root
@pytest.mark.parametrize(
    ("flag", "groups", "admitted"), [(False, [STRANGER], False), (True, [], False), (True, [STRANGER], True)]
)
def test_only_the_owner_and_the_named_group_connect(serve, fork, flag, groups, admitted):
    def visit():
        os.setgroups(groups), os.setgid(STRANGER + 1), os.setuid(STRANGER)
        attempt = connect().stop if admitted else connect
        with pytest.raises(PermissionError, match="only the store's owner" if admitted else "may not use|admits only"):
            attempt()

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        daemon = serve("1MiB", *["--group", STRANGER] * flag, socket=f"{folder}/socket")
        assert os.stat(daemon.socket).st_mode & 0o777 == (0o660 if flag else 0o600)
        assert fork(visit).wait() == 0
        os.chmod(daemon.socket, 0o666)  # the daemon checks for itself too
        assert fork(visit).wait() == 0
