import base64
import contextlib
import json
import os
import signal
import subprocess
import time
import traceback
import urllib.request

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM
from tools.store.networks import Namespaces
from tools.store.testbed import Testbed

from ..requirements import require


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
    for name in ("LOWLAND_STORE", "MMC_LOCAL_CONFIG_PATH", "MMC_META_CONFIG_PATH", "LOWLAND_STORE_INSECURE"):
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
def memcache(monkeypatch):
    """A DistributedObjectStore that has not been initialised."""
    from memcache_hybrid import DistributedObjectStore

    monkeypatch.setattr("lowland.store.memcache.codes._last_told", "")  # or a reason that is repeated is not logged
    yield DistributedObjectStore()
    DistributedObjectStore().close()


def open_testbed(*arguments, **options):
    require("etcd", "--etcd")
    return Testbed(*arguments, **options)


@pytest.fixture
def testbed():
    """Makes testbeds, and shows their hosts' logs if the test fails."""
    with contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            made = stack.enter_context(open_testbed(*arguments, **options))
            stack.callback(lambda: print(*(f"{host.socket}:\n{host.output()}" for host in made.hosts)))
            return made

        yield make


@pytest.fixture(scope="session")
def shared_etcd():
    with open_testbed() as made:
        made.add_host("--memory=1MiB").end(signal.SIGTERM)  # joins only once etcd answers
        yield made


class Cluster:
    """One of its own name on the shared etcd. Host i has rank i."""

    def __init__(self, testbed, name):
        self.testbed, self.name, self.hosts, self.stores = testbed, name, [], []

    def add(self, *options, wait=True):
        own = (f"--cluster={self.name}", f"--rank={len(self.hosts)}", "--memory=8MiB", "--host-timeout=2")
        self.hosts.append(self.testbed.add_host(*own, *map(str, options), wait=wait))
        return self.hosts[-1]

    def start(self, count, *options):
        """Gives a client of each host."""
        for _ in range(count):
            self.add(*options, wait=False)
        self.settle()
        self.stores += [Store(host.socket) for host in self.hosts[-count:]]
        return self.stores[-count:]

    def settle(self):
        self.testbed.settle([host for host in self.hosts if host.process.poll() is None])

    def figures(self, name, seen_by=0):
        return [host[name] for host in self.hosts[seen_by].status()["hosts"]]

    def etcd(self, method, key=None, value=None, **body):
        if key is not None:
            body["key"] = base64.b64encode(f"/lowland/{self.name}/{key}".encode()).decode()
        if value is not None:
            body["value"] = base64.b64encode(value).decode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.testbed.urls[0]}/v3/{method}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    def record(self, key):
        return base64.b64decode(self.etcd("kv/range", key)["kvs"][0]["value"])


@pytest.fixture
def cluster(shared_etcd):
    made = Cluster(shared_etcd, f"test-{time.monotonic_ns()}")
    yield made
    for store in made.stores:
        store.close()
    for host in made.hosts:
        host.end()
        print(f"{host.socket}:\n{host.output()}")


@pytest.fixture
def network():
    try:
        made = Namespaces(3)
    except OSError:
        pytest.skip("making network namespaces takes iproute2 and root")
    with contextlib.closing(made):
        yield made
