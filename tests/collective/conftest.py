"""Runs a test's function on every rank of a group. Ranks are forked from a server that has imported torch once."""

import multiprocessing
import os
import pickle
import runpy
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

_CONTEXT = multiprocessing.get_context("forkserver")
# DistributedDataParallel imports Dynamo, which takes seconds. A server that forks must not risk starting CUDA with it.
_SLOW_IMPORTS = [] if os.path.exists("/dev/nvidiactl") else ["torch._dynamo", "torch.distributed.tensor"]
_CONTEXT.set_forkserver_preload(["torch", "torch_npu", "pytest", *_SLOW_IMPORTS])


class Ranks:
    def __init__(self, request, folder):
        self._request, self._folder = request, folder
        self.processes = []

    def start(self, function, hosts, *arguments, join=True, timeout=60, environment=None):
        """`hosts` is a number of ranks on this host, or the host of each. Calls function(rank, size, *arguments)."""
        namespaces = (
            [None] * hosts
            if isinstance(hosts, int)
            else [self._request.getfixturevalue("network")[host] for host in hosts]
        )
        self.folder = Path(tempfile.mkdtemp(dir=self._folder))
        job = {
            "file": function.__code__.co_filename,
            "function": function.__name__,
            "arguments": arguments,
            "size": len(namespaces),
            "folder": self.folder,
            "join": join,
            "timeout": timeout,
            "environment": environment or {},
        }
        self.processes = [
            _CONTEXT.Process(
                target=runpy.run_path,
                args=(str(Path(__file__).with_name("rank.py")), {**job, "rank": rank, "namespace": namespace}, "rank"),
            )
            for rank, namespace in enumerate(namespaces)
        ]
        for process in self.processes:
            process.start()

    def await_files(self, *names):
        """Ranks signal by making files in their working folder."""
        while not all((self.folder / name).exists() for name in names):
            assert all(process.exitcode in (None, 0) for process in self.processes)
            time.sleep(0.005)

    def results(self, but=()):
        wanted = [rank for rank in range(len(self.processes)) if rank not in but]
        for rank in wanted:
            self.processes[rank].join(120)
        assert [self.processes[rank].exitcode for rank in wanted] == [0] * len(wanted)
        return [pickle.loads((self.folder / f"result{rank}").read_bytes()) for rank in wanted]

    def __call__(self, *arguments, **options):
        self.start(*arguments, **options)
        return self.results()


@pytest.fixture
def ranks(request, tmp_path):
    runner = Ranks(request, tmp_path)
    yield runner
    for process in runner.processes:
        process.kill()
        process.join()


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(params=[1, 3, (0, 0, 1), (0, 1, 2, 0)], ids=["1 rank", "3 ranks", "2 hosts", "3 hosts"])
def hosts(request):
    return request.param


@pytest.fixture(scope="session")
def network():
    """Three network namespaces on a bridge. Host i has the address 10.77.0.(i + 1) on eth0."""
    names = [f"lowland-{os.getpid()}-{host}" for host in range(3)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("making network namespaces takes iproute2 and root")

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    try:
        ip(f"-n {names[0]} link add name switch up type bridge")
        for host, name in enumerate(names):
            if host:
                ip(f"netns add {name}")
            ip(f"-n {names[0]} link add port{host} type veth peer name eth0 netns {name}")
            ip(f"-n {names[0]} link set port{host} master switch up")
            ip(f"-n {name} address add 10.77.0.{host + 1}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
