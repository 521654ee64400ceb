"""What joins the hosts of a testbed."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator, Sequence

from lowland.store.programs import find_program

CLONE_NEWNET = 0x40000000


class Loopback:
    """All hosts share this machine's loopback interface."""

    title = "loopback"

    def address(self, host: int, for_etcd: bool = False) -> str:
        return "127.0.0.1"

    def command(self, host: int, command: Sequence[str]) -> list[str]:
        return list(command)

    def inside(self, host: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        pass


class Namespaces(Loopback):
    """Each host has a network namespace, with a veth link to one bridge. That takes root and iproute2."""

    title = "veth and a bridge, between network namespaces"

    def __init__(self, count: int) -> None:
        self._switch = f"lowland-{os.getpid()}-{id(self):x}"
        self._names = [f"{self._switch}-{host}" for host in range(count)]
        try:
            self._ip(None, *(f"netns add {name}" for name in (self._switch, *self._names)))
            self._ip(self._switch, "link add name switch up type bridge")
            for host, name in enumerate(self._names):
                self._ip(self._switch, f"link add port{host} up master switch type veth peer name eth0 netns {name}")
                addresses = (f"address add {self.address(host, for_etcd)}/24 dev eth0" for for_etcd in (False, True))
                self._ip(name, *addresses, "link set eth0 up", "link set lo up")
        except OSError:
            self.close()
            raise

    @staticmethod
    def _ip(namespace: str | None, *commands: str) -> None:
        command = [find_program("ip", "iproute2"), *(("-n", namespace) if namespace else ()), "-batch", "-"]
        done = subprocess.run(command, input="\n".join(commands) + "\n", capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"cannot set up network namespaces: {done.stderr.strip()}")

    def address(self, host: int, for_etcd: bool = False) -> str:
        return f"10.78.{int(for_etcd)}.{host + 1}"

    def command(self, host: int, command: Sequence[str]) -> list[str]:
        return ["ip", "netns", "exec", self._names[host], *command]

    @contextlib.contextmanager
    def inside(self, host: int) -> Iterator[None]:
        """The sockets that this thread makes in the block are the host's."""
        setns = ctypes.CDLL(None, use_errno=True).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self._names[host]}") as other:
            if setns(other.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
            try:
                yield
            finally:
                if setns(own.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "cannot leave a network namespace")

    def connect(self, host: int, connected: bool) -> None:
        """Without a word to either side, as when a switch fails."""
        self._ip(self._switch, f"link set port{host} {'master switch' if connected else 'nomaster'}")

    def route(self, host: int, other: int, routed: bool) -> None:
        """Between the daemons of two hosts only. Both still reach etcd."""
        self._ip(self._names[host], f"route {'delete' if routed else 'add'} blackhole {self.address(other)}")

    def close(self) -> None:
        for name in (*self._names, self._switch):
            with contextlib.suppress(OSError):
                self._ip(None, f"netns delete {name}")
