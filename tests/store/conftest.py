import contextlib
import os
import signal
import subprocess
import time
import traceback

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM


class Daemon:
    """A store of the test's own, which can be killed and started again."""

    def __init__(self, socket, options):
        self.socket, self.options = socket, options
        self.start()

    def start(self):
        command = [PROGRAM, "--with-parent", "--socket", self.socket, *map(str, self.options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        with self.process.stdout:
            assert b"serving" in self.process.stdout.readline()

    def end(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.wait()

    def restart(self, number=signal.SIGKILL):
        self.end(number)
        self.start()


@pytest.fixture(autouse=True)
def own_default_socket(tmp_path, monkeypatch):
    """No test may reach the store of the user who runs it."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for name in ("LOWLAND_STORE", "MMC_LOCAL_CONFIG_PATH", "MMC_META_CONFIG_PATH"):
        monkeypatch.delenv(name, raising=False)
    socket = tmp_path / f"lowland-store-{os.geteuid()}" / "socket"
    yield socket
    with contextlib.suppress(ConnectionError), Store(socket) as store:
        os.kill(store.status()["pid"], signal.SIGKILL)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a daemon, and makes it the one that clients find."""
    daemons = []

    def start(memory="8MiB", *options, disk=None, socket=None):
        tier = ("--disk", tmp_path / "disk", "--disk-size", disk) if disk else ()
        daemons.append(Daemon(str(socket or tmp_path / f"socket{len(daemons)}"), ["--memory", memory, *tier, *options]))
        monkeypatch.setenv("LOWLAND_STORE", daemons[-1].socket)
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.end()


@pytest.fixture
def store(serve):
    serve()
    with Store() as store:
        yield store


class Child:
    def __init__(self, function, *arguments):
        self.code = None
        self.pid = os.fork()
        if not self.pid:
            try:
                function(*arguments)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def wait(self):
        if self.code is None:
            self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.code

    def kill(self):
        if self.code is None:
            os.kill(self.pid, signal.SIGKILL)
        return self.wait()


@pytest.fixture
def fork():
    """Runs a function in a child, which does not outlive the test."""
    children = []

    def start(function, *arguments):
        children.append(Child(function, *arguments))
        return children[-1]

    yield start
    for child in children:
        child.kill()


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return result

    return wait


@pytest.fixture
def memcache():
    """A DistributedObjectStore that has not been initialised."""
    from memcache_hybrid import DistributedObjectStore

    yield DistributedObjectStore()
    DistributedObjectStore().close()
