"""A whole cluster on one machine, with an etcd of its own: for the demonstration, the benchmarks and the tests."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from lowland.store import etcd
from lowland.store.client import Store
from lowland.store.daemon import PROGRAM
from lowland.store.programs import find_program, free_ports, start_child
from tools.store.networks import Loopback


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s until {what}")
        time.sleep(0.02)


def make_certificate(folder: str, name: str, addresses: Sequence[str], authority: str = "ca") -> dict[str, str]:
    """Gives the files ca, cert and key. The CA is made if need be."""

    def request(base: str, *options: str) -> None:
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{base}.key")
        command = ["req", "-x509", *key, "-out", f"{base}.pem", "-subj", f"/CN={os.path.basename(base)}", *options]
        subprocess.run([find_program("openssl", "openssl"), *command], check=True, capture_output=True)

    ca, own = os.path.join(folder, authority), os.path.join(folder, name)
    if not os.path.exists(f"{ca}.pem"):
        request(ca)
    names = ",".join(f"IP:{address}" for address in addresses)
    extensions = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")
    request(own, "-CA", f"{ca}.pem", "-CAkey", f"{ca}.key", *extensions)
    return {"ca": f"{ca}.pem", "cert": f"{own}.pem", "key": f"{own}.key"}


class Process:
    """One that can be killed and started again. Its errors go to `log`."""

    def __init__(self, command: list[str], log: str) -> None:
        self.command, self.log = command, log
        self.start()

    def start(self) -> None:
        with open(self.log, "ab") as log:
            self.process = start_child(self.command, stdout=log, stderr=log, process_group=0)

    def end(self, number: int = signal.SIGKILL) -> int:
        self.process.send_signal(number)
        return self.process.wait()

    def output(self) -> str:
        with open(self.log, errors="replace") as log:
            return log.read()


class Host(Process):
    def __init__(self, command: list[str], socket: str) -> None:
        self.socket, self._starts = socket, 0
        super().__init__(command, f"{socket}.log")

    def start(self) -> None:
        super().start()
        self._starts += 1

    def await_serving(self) -> None:
        def serves() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"a host did not start: {self.output().strip()}")
            return self.output().count("serving a store") >= self._starts

        wait_until(serves, "a host serves")

    def status(self) -> dict[str, Any]:
        """Its view of the cluster."""
        with Store(self.socket) as store:
            return store.status()["cluster"]


class Testbed:
    """etcd's member number i runs on the network's host i. With `tls`, all traffic uses it."""

    __test__ = False

    def __init__(self, network: Loopback | None = None, etcd_members: int = 1, tls: bool = False) -> None:
        self.network, self.tls = network or Loopback(), tls
        self.folder = tempfile.mkdtemp(prefix="lowland-")
        self.hosts: list[Host] = []
        self.etcd: list[Process] = []
        self.urls: list[str] = []
        try:
            self._start_etcd(etcd_members)
        except BaseException:
            self.close()
            raise

    def _start_etcd(self, count: int) -> None:
        addresses = [self.network.address(index, for_etcd=True) for index in range(count)]
        ports = free_ports(2 * count)
        self.urls = [f"http{'s' * self.tls}://{address}:{ports.pop()}" for address in addresses]
        peers = [f"http://{address}:{ports.pop()}" for address in addresses]
        files = make_certificate(self.folder, "etcd", addresses) if self.tls else {}
        for index, url in enumerate(self.urls):
            folder = os.path.join(self.folder, f"etcd{index}")
            command = etcd.command(folder, url, peers, index, files)
            self.etcd.append(Process(self.network.command(index, command), f"{folder}.log"))

    def add_host(self, *options: str, place: int | None = None, wait: bool = True) -> Host:
        """With these options of `lowland store serve`, on the network's host `place`, by default the next."""
        name, place = f"host{len(self.hosts)}", len(self.hosts) if place is None else place
        address, socket = self.network.address(place), os.path.join(self.folder, name)
        files = make_certificate(self.folder, name, [address]) if self.tls else {}
        security = [f"--tls-{kind}={path}" for kind, path in files.items()]
        if not files and address != Loopback().address(place):
            security.append("--insecure")
        command = [PROGRAM, f"--socket={socket}", f"--etcd={','.join(self.urls)}", "--join-timeout=60"]
        command += [f"--listen={address}:0", *security, *options]
        self.hosts.append(Host(self.network.command(place, command), socket))
        if wait:
            self.hosts[-1].await_serving()
        return self.hosts[-1]

    def settle(self, hosts: Sequence[Host] | None = None) -> None:
        """Waits until these hosts, or all, serve, reach each other and know of no other."""
        members = self.hosts if hosts is None else hosts

        def settled(host: Host) -> bool:
            status = host.status()
            peers = [peer["reachable"] and peer["serving"] for peer in status["hosts"]]
            return bool(status["serving"]) and peers == [True] * len(members)

        for host in members:
            host.await_serving()
        wait_until(lambda: all(map(settled, members)), "the hosts have found each other")

    def close(self) -> None:
        for process in (*self.hosts, *self.etcd):
            process.end()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
