"""MemCache's meta service, which here is the store's daemon, and for a cluster, etcd beside it."""

import contextlib
import copy
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator

from lowland._core import store as core
from lowland.store import etcd
from lowland.store.daemon import PROGRAM
from lowland.store.memcache import cluster, codes
from lowland.store.memcache.config import LocalConfig, MetaConfig
from lowland.store.memcache.values import MAX_LEASE_MS
from lowland.store.programs import free_ports, start_child

POLL_SECONDS = 0.05


def _serve(stopped: threading.Event, *options: str) -> int:
    with subprocess.Popen([PROGRAM, "--with-parent", *options]) as daemon:
        try:
            while daemon.poll() is None and not stopped.is_set():
                time.sleep(POLL_SECONDS)
        finally:
            daemon.terminate()
    return 0 if stopped.is_set() else daemon.returncode


def _serve_as_configured(stopped: threading.Event, config: MetaConfig, *options: str) -> int:
    options += ("--end-with-donors", "--lease-ms", str(min(config.lease_ttl_ms, MAX_LEASE_MS)))
    metrics = () if config.metrics_tls_enable else ("--metrics", config.metrics_url)
    code = _serve(stopped, *metrics, *options)
    if code == core.EXIT_NO_METRICS:
        codes.log.warning("lowland store: serving without metrics")
        code = _serve(stopped, *options)
    if code == core.EXIT_ALREADY_SERVED:
        codes.log.warning("lowland store: clients will use the store that is running, with its settings")
        while not stopped.is_set():
            time.sleep(POLL_SECONDS)
        code = 0
    return code


@contextlib.contextmanager
def _own_etcd(config: MetaConfig) -> Iterator[None]:
    """One member, where the meta service would have listened. An etcd:// URL names somebody else's."""
    if cluster.demands_cluster(config) or not shutil.which("etcd"):
        yield
        return
    url = cluster.etcd_urls(config)[0]
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = os.path.join(state, "lowland", f"etcd-{url.rpartition(':')[2]}")
    os.makedirs(folder, 0o700, exist_ok=True)
    peer = f"http://127.0.0.1:{free_ports(1)[0]}"
    command = etcd.command(folder, url, [peer], 0, cluster.tls_files(config))
    with start_child(command) as server:
        try:
            yield
        finally:
            server.terminate()


def _run(stopped: threading.Event, config: MetaConfig) -> int:
    if cluster.names_cluster(config):
        try:
            options = cluster.serve_options(config)
            if (local := LocalConfig.from_environment()) and cluster.names_cluster(local):
                options = cluster.serve_options(local)  # only that file knows the hosts' own port and certificates
            with _own_etcd(config):
                code = _serve_as_configured(stopped, config, *options)
            if code not in (1, 2):
                return code
            reason: object = "the daemon could not join it; is etcd installed, or running there?"
        except (ValueError, OSError) as failure:
            reason = failure
        cluster.stay_alone(config, reason)
    return _serve_as_configured(stopped, config)


class MetaService:
    _config: MetaConfig | None = None

    @staticmethod
    def setup(config: MetaConfig) -> int:
        if not isinstance(config, MetaConfig):
            raise TypeError(f"expected a MetaConfig, not {type(config).__name__}")
        try:
            config.check()
        except ValueError as failure:
            return codes.explain(failure, codes.FAILED)
        MetaService._config = copy.copy(config)
        return codes.OK

    @staticmethod
    def main() -> int:
        """Serve at $LOWLAND_STORE, or the user's own socket, until SIGINT or SIGTERM."""
        try:
            config = MetaService._config or MetaConfig.from_environment() or MetaConfig()
        except codes.FAILURES as failure:
            return codes.explain(failure, codes.FAILED)
        config.warn_of_unmet()
        stopped = threading.Event()
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, lambda *_: stopped.set()) for number in signals}
        try:
            code = _run(stopped, config)
        except codes.FAILURES as failure:
            code = codes.explain(failure, codes.FAILED)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return codes.FAILED if code else codes.OK
