"""Skips a test that takes more than the README asks a machine to have."""

import functools
import shutil
import subprocess
import tempfile

import pytest

from lowland.store.daemon import PROGRAM

# Options that the store may be built without, and arguments with which it exits before it serves or connects.
_STORE_PROBES = {"--metrics": ["--metrics=no port"], "--etcd": ["--etcd=no url,", "--listen=no address"]}


@functools.cache
def _has(name):
    if name not in _STORE_PROBES:
        return bool(shutil.which(name))
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, f"--socket={folder}/socket", "--memory=1MiB", *_STORE_PROBES[name]]
        return "left out of this build" not in subprocess.run(command, capture_output=True, text=True).stderr


def require(*names):
    """Each is a program, or one of the store's options `--metrics` and `--etcd`. `pytest.mark.needs` takes the same."""
    if missing := [name for name in names if not _has(name)]:
        pytest.skip(f"it takes {' and '.join(missing)}")
