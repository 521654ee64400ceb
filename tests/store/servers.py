"""A model's server as a child process, for the tests of the KV caches that servers keep in the store."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time
import urllib.request

from lowland.store import Store

_TOKENS = random.Random(1).choices(range(512), k=2000)
# Batches of prompts, with blocks of 128 in mind: a shared prefix, only whole blocks, and less than one.
PROMPTS = [
    [_TOKENS[:400]],
    [_TOKENS[400:696], _TOKENS[400:656] + _TOKENS[700:850]],
    [_TOKENS[900:1284]],
    [_TOKENS[1300:1600], _TOKENS[1600:1730], _TOKENS[1800:1820]],
]
_DIRECTLY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, *command):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/"
        self.process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], process_group=0)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait(self):
        while True:
            with contextlib.suppress(OSError), _DIRECTLY.open(self.url + "health"):
                return
            assert self.process.poll() is None, "the server ended as it started"
            time.sleep(0.5)

    def post(self, path, body):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with _DIRECTLY.open(request) as response:
            return json.load(response) if "json" in response.headers["Content-Type"] else None


def hits(generate, expected):
    """How many of the store's values it reads, to give the tokens that are expected."""
    with Store() as store:
        before = store.status()["hits"]
        assert generate() == expected
        return store.status()["hits"] - before
