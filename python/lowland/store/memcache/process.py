"""The one client that all of a process's stores share, and calls on it whose failures become codes."""

import copy
import json
import os
import threading
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

from lowland._core import store as core
from lowland.store.daemon import connect
from lowland.store.memcache import cluster, codes
from lowland.store.memcache.codes import BAD_ARGUMENT, FAILED, NOT_INITIALISED, OK
from lowland.store.memcache.config import LocalConfig, RangeError


def _connect(config: LocalConfig | None, donates: bool, lasting: bool) -> tuple[core.Client, dict[str, Any]]:
    """Gives the daemon's status too."""
    timeout = (config or LocalConfig()).client_timeout_seconds
    donated_bytes = config.donated_bytes() if config and donates else 0
    role = core.USER if lasting else core.DONOR if donates else core.GUEST
    dial = partial(connect, donated_bytes=donated_bytes, timeout=timeout, role=role)
    wants_cluster = config and cluster.names_cluster(config)
    try:
        client = dial(start=not wants_cluster)
    except ConnectionError:
        if not config or not wants_cluster or os.environ.get("LOWLAND_STORE"):
            raise
        cluster.start_member(config, donated_bytes)
        client, wants_cluster = dial(), False
    status = json.loads(client.status())
    if config and wants_cluster and "cluster" not in status:
        cluster.stay_alone(config, f"the store at {status['socket']} is already running, outside any cluster")
    if config:
        config.warn_of_unmet(has_disk=bool(status["disk"]))
    if donated_bytes > status["memory_bytes"]:
        sizes = donated_bytes >> 20, status["memory_bytes"] >> 20
        codes.log.warning("lowland store: this process donates %d MiB, but the pool cannot grow past %d MiB", *sizes)
    return client, status


class SharedClient:
    def __init__(self) -> None:
        self.client: core.Client | None = None
        self.lease_ms = 0
        self.in_cluster = False
        self._config: LocalConfig | None = None
        self._lock = threading.RLock()  # a signal handler may close the store while it opens
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def configure(self, config: LocalConfig) -> int:
        if self._config or self.client:
            return OK
        try:
            config.check()
        except ValueError as failure:
            return codes.explain(failure, BAD_ARGUMENT if isinstance(failure, RangeError) else FAILED)
        self._config = copy.copy(config)
        return OK

    def open(self, donates: bool, lasting: bool = False) -> int:
        with self._lock:
            if self.client:
                return OK
            try:
                config = self._config or LocalConfig.from_environment()
                client, status = _connect(config, donates, lasting)
            except codes.FAILURES as failure:
                return codes.explain(failure, FAILED)
            self.lease_ms, self.in_cluster, self.client = status["lease_ms"], "cluster" in status, client
        return OK

    def close(self) -> None:
        with self._lock:
            client, self.client, self._config = self.client, None, None
        if client:
            client.close()

    def code(self, call: Callable[[core.Client], int | None], bad_argument: int = BAD_ARGUMENT) -> int:
        """The call's own code, or its failure's."""
        if not (client := self.client):
            return NOT_INITIALISED
        try:
            return call(client) or OK
        except codes.FAILURES as failure:
            return codes.of_failure(failure, bad_argument)

    def batch(
        self, keys: Sized, table: codes.Table, call: Callable[[core.Client], bytes], bad_argument: int = BAD_ARGUMENT
    ) -> list[int]:
        """A code for each key. A failure of the whole call is given for all of them."""
        if not 0 < len(keys) <= core.MAX_BATCH:
            return [BAD_ARGUMENT] if len(keys) else []
        if not (client := self.client):
            return [NOT_INITIALISED] * len(keys)
        try:
            return codes.of_outcomes(table, call(client))
        except codes.FAILURES as failure:
            return [codes.of_failure(failure, bad_argument)] * len(keys)

    def rows(self, keys: Sized, call: Callable[[core.Client], list[Any]]) -> list[Any]:
        """What the call gives, or nothing if it fails."""
        if not (client := self.client) or not len(keys):
            return []
        try:
            return call(client)
        except codes.FAILURES as failure:
            codes.of_failure(failure)
            return []


shared = SharedClient()
