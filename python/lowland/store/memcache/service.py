"""MemCache's meta service, which here is the store's daemon. No client needs it."""

import copy
import signal
import subprocess
import threading
import time

from lowland._core import store as core
from lowland.store.daemon import PROGRAM
from lowland.store.memcache import codes
from lowland.store.memcache.config import MetaConfig

POLL_SECONDS = 0.05


def _serve(stopped: threading.Event, *options: str) -> int:
    with subprocess.Popen([PROGRAM, "--with-parent", *options]) as daemon:
        try:
            while daemon.poll() is None and not stopped.is_set():
                time.sleep(POLL_SECONDS)
        finally:
            daemon.terminate()
    return 0 if stopped.is_set() else daemon.returncode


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
        stopped = threading.Event()
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, lambda *_: stopped.set()) for number in signals}
        try:
            code = _serve(stopped, "--metrics", config.metrics_url, "--lease-ms", str(config.lease_ttl_ms))
            if code == core.EXIT_NO_METRICS:
                codes.log.warning("lowland store: serving without metrics")
                code = _serve(stopped, "--lease-ms", str(config.lease_ttl_ms))
            if code == core.EXIT_ALREADY_SERVED:
                codes.log.warning("lowland store: clients will use the store that is running, with its settings")
                while not stopped.is_set():
                    time.sleep(POLL_SECONDS)
                code = 0
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return codes.FAILED if code else codes.OK
