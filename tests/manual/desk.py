"""Where a reader of the manual sits: a shell in a folder of its own, with its own home and its own store."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from lowland.activation import COMPAT_FOLDER
from lowland.store.programs import free_ports
from tools.store.testbed import wait_until

from .pages import ROOT

_SETS_VARIABLES = re.compile(r"""source |(export )?\w+=("[^"]*"|\S*)$""")


class Desk:
    """The folder stands for a clone after scripts/quickstart, whose .venv is this interpreter."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.ports = dict(zip(("etcd", "peer", "listen", "metrics"), free_ports(4), strict=True))
        self._settings, self._provided, self._daemon = [], set(), None
        self.link("examples", "tools")
        self.write({".venv/bin/activate": ""})
        for name, words in {"python": "", "lowland": "-m lowland", "pytest": "-m pytest"}.items():
            self.write({f".venv/bin/{name}": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n'})
            (folder / ".venv/bin" / name).chmod(0o755)
        paths = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != COMPAT_FOLDER]
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("LOWLAND_STORE", "MMC_", "XDG_"))
        } | {
            "PATH": os.pathsep.join([f"{folder}/.venv/bin", os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(paths),
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "TRITON_HOME": os.environ.get("TRITON_HOME", str(Path.home())),  # the kernels that other tests compiled
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),  # and the shim
            "HF_HUB_OFFLINE": "1",
        }
        stack.callback(self._stop_private_daemon)

    def link(self, *names):
        for name in names:
            (self.folder / name).symlink_to(ROOT / name)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def provide(self, need):
        if need not in self._provided:
            self._provided.add(need)
            need(self)

    def start(self, command, log):
        """Output goes to a file, since a daemon that the command leaves behind would hold a pipe open."""
        script = "\n".join([*self._settings, command])
        with (self.folder / log).open("w") as file:
            options = {"cwd": self.folder, "env": self.environment, "stdout": file, "stderr": file}
            process = subprocess.Popen(["bash", "-ec", script], stdin=subprocess.DEVNULL, process_group=0, **options)
        self.stack.callback(_end, process)
        return process

    def run(self, command, status=0):
        """Gives what it printed. Variables that it sets hold for later commands."""
        found, output = self.start(command, "log").wait(), (self.folder / "log").read_text()
        assert found == status, f"{command}\n{output}"
        if _SETS_VARIABLES.match(command):
            self._settings.append(command)
        return output

    def serve(self, command):
        """Runs a daemon as in another terminal, until it serves."""
        self._daemon = daemon = self.start(command, "daemon.log")
        if "--detach" in command:
            daemon.wait()
        output = (self.folder / "daemon.log").read_text
        wait_until(lambda: "serving a store" in output() or daemon.poll() is not None, "the store serves")
        assert self.is_serving(), f"{command}\n{output()}"
        return output()

    def is_serving(self):
        if self._daemon is not None and "--detach" in self._daemon.args[-1]:
            return any(self.folder.glob("lowland-store-*/socket"))
        return self._daemon is not None and self._daemon.poll() is None

    def await_exit(self):
        assert self._daemon.wait(60) == 0, (self.folder / "daemon.log").read_text()

    def _stop_private_daemon(self):
        if any(self.folder.glob("lowland-store-*/socket")):
            self.start("lowland store stop", "log").wait()


def _end(process):
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
