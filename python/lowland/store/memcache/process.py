"""The one client that all of a process's stores share, and calls on it whose failures become codes."""

import copy
import json
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lowland._core import store as core
from lowland.store.daemon import connect
from lowland.store.memcache import cluster, codes
from lowland.store.memcache.codes import BAD_ARGUMENT, FAILED, NOT_INITIALISED, OK
from lowland.store.memcache.config import LocalConfig
from lowland.store.memcache.settings import RangeError


def _connect(config: LocalConfig | None, donates: bool, lasting: bool) -> tuple[core.Client, dict[str, Any]]:
    """Gives the daemon's status too."""
    timeout = (config or LocalConfig()).client_timeout_seconds
    donated_bytes = config.donated_bytes() if config and donates else 0
    is_donor = donates and (not config or donated_bytes)
    role = core.USER if lasting else core.DONOR if is_donor else core.GUEST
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


def requests(columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """MemCache's batches have no limit, so a long one is cut into several of the store's."""
    count = len(columns[0])
    if count > core.MAX_BATCH and all(len(column) == count for column in columns):
        return [[column[at : at + core.MAX_BATCH] for column in columns] for at in range(0, count, core.MAX_BATCH)]
    return [columns] if count else []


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
            cluster.check_tls(config)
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

    def batch(self, table: codes.Table, call: Callable[..., bytes], *columns: Sequence[Any], unready: int) -> list[int]:
        """A code for each key of the first column. A request that fails gives its code to all its keys.

        `call` takes the client and the columns. `unready` is the code before `init`.
        """
        if not (client := self.client):
            return [unready] * len(columns[0])
        results = []
        for part in requests(columns):
            try:
                results += codes.of_outcomes(table, call(client, *part))
            except codes.FAILURES as failure:
                results += [codes.of_failure(failure)] * len(part[0])
        return results

    def rows(self, call: Callable[..., list[Any]], *columns: Sequence[Any]) -> list[Any]:
        """All that `call` gives for the columns, or nothing if a request fails."""
        if not (client := self.client):
            return []
        try:
            return [row for part in requests(columns) for row in call(client, *part)]
        except codes.FAILURES as failure:
            codes.of_failure(failure)
            return []


shared = SharedClient()
