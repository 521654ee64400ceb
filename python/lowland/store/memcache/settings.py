"""MemCache's settings. One row describes each: its attribute, its key in a file, its default and its check."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from lowland._core.store import parse_size

KEY_PREFIX = "ock.mmc."


class RangeError(ValueError):
    """A value that can be read but is not allowed. MemCache has a code of its own for that."""


class Setting(NamedTuple):
    name: str
    key: str
    default: str | int | bool
    check: Callable[[Any], object] = str
    unmet: str = ""  # why a value other than the default does not get what it asks for
    words: tuple[str, ...] = ()  # how a file spells the numbers 0, 1 and so on


def _between(least: int, most: int) -> Callable[[int], None]:
    def check(number: int) -> None:
        if not least <= number <= most:
            raise RangeError(f"{number} is out of range; expected {least} to {most}")

    return check


def _size(most_tib: int) -> Callable[[str], None]:
    def check(text: str) -> None:
        if parse_size(text) > most_tib << 40:
            raise RangeError(f"'{text}' is more than the limit of {most_tib} TiB")

    return check


def one_of(*choices: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if text.lower() not in choices:
            raise RangeError(f"'{text}' is unknown; expected {', '.join(choices[:-1])} or {choices[-1]}")

    return check


def _url(*services: str) -> Callable[[str], None]:
    """`services` are the schemes that name a service to look the address up in. A bare HOST:PORT is taken too."""

    def check(text: str) -> None:
        parts = urlsplit(text if "://" in text else f"tcp://{text}")
        if parts.scheme not in services and not (
            parts.scheme in ("tcp", "http") and parts.hostname and parts.port is not None
        ):
            raise ValueError(f"'{text}' is not a URL such as tcp://127.0.0.1:5000")

    return check


def _tls(name: str, key: str, package: bool = True) -> list[Setting]:
    files = ["ca", "ca_crl", "cert", "key", "key_pass", *["package"] * package, "decrypter"]
    paths = [Setting(f"{name}tls_{file}_path", f"{key}tls.{file.replace('_', '.')}.path", "") for file in files]
    return [Setting(f"{name}tls_enable", f"{key}tls.enable", False), *paths]


_PROTOCOLS = "host_rdma host_tcp host_shm host_urma device_rdma device_sdma device_urma device_uboe".split()
NO_DISK = "the store has no disk tier; start one with `lowland store serve --disk`"
_NO_RETRY = "a call fails at once while the daemon is away"
_THREADS = "LOWLAND_STORE_THREADS sets the number of threads that copy"
_ON_DEMAND = "the store evicts only when a put needs the room"
_NO_LOG = "the store logs to standard error"
_NO_LEADER = "no leader is elected; name an etcd of three members with etcd://"
_NO_EVENTS = "the store publishes no KV events"
_NO_HTTPS = "the store has no TLS for its metrics, and so serves none"
_SHARED = [
    Setting("meta_service_url", "meta_service_url", "tcp://127.0.0.1:5000", _url("etcd")),
    Setting("log_level", "log_level", "info", one_of("debug", "info", "warn", "warning", "error")),
    Setting("ubs_io_enable", "ubs_io.enable", False, unmet=NO_DISK),
    *_tls("", ""),
    *_tls("config_store_", "config_store."),
]
LOCAL = [
    *_SHARED,
    Setting("config_store_url", "local_service.config_store_url", "tcp://127.0.0.1:6000", _url("etcd", "reg")),
    Setting("backend_id", "local_service.backend_id", ""),
    Setting("world_size", "local_service.world_size", 256, _between(1, 1024)),
    Setting("protocol", "local_service.protocol", "host_rdma", one_of(*_PROTOCOLS)),
    Setting("tag", "local_service.tag", ""),
    Setting("tag_op_info", "local_service.tag_op_info", ""),
    Setting("hcom_url", "local_service.hcom_url", "tcp://127.0.0.1:7000", _url()),
    Setting("storage_enabled", "local_service.storage.enabled", False, unmet=NO_DISK),
    Setting("dram_size", "local_service.dram.size", "1GB", _size(16)),
    Setting("max_dram_size", "local_service.max.dram.size", "1TB", _size(16)),
    Setting("hbm_size", "local_service.hbm.size", "0", _size(1)),
    Setting("max_hbm_size", "local_service.max.hbm.size", "0", _size(1)),
    Setting("memory_pool_mode", "local_service.memory.pool.mode", "standard", unmet="the pool has one mode"),
    Setting("client_retry_milliseconds", "client.retry_milliseconds", 0, _between(0, 600000), _NO_RETRY),
    Setting("client_timeout_seconds", "client.timeout.seconds", 60, _between(1, 600)),
    Setting("read_thread_pool_size", "client.read_thread_pool.size", 32, _between(1, 64), _THREADS),
    Setting("write_thread_pool_size", "client.write_thread_pool.size", 4, _between(1, 64), _THREADS),
    Setting("aggregate_io", "client.aggregate.io", True),
    Setting("aggregate_num", "client.aggregate.num", 122, _between(1, 131072)),
    *_tls("hcom_", "local_service.hcom.", package=False),
]
META = [
    *_SHARED,
    Setting("config_store_url", "meta_service.config_store_url", "tcp://127.0.0.1:6000", _url("etcd", "reg")),
    Setting("metrics_url", "meta_service.metrics_url", "http://127.0.0.1:8000", _url()),
    Setting("metrics_tls_enable", "metrics.tls.enable", False, unmet=_NO_HTTPS),
    Setting("evict_threshold_high", "evict_threshold_high", 90, _between(1, 99), _ON_DEMAND),
    Setting("evict_threshold_low", "evict_threshold_low", 80, _between(1, 98), _ON_DEMAND),
    Setting("defrag_evict_threshold", "defrag_evict_threshold", 70, _between(1, 99), _ON_DEMAND),
    Setting("evict_check_interval_seconds", "evict_check_interval_seconds", 5, _between(0, 86400), _ON_DEMAND),
    Setting("evict_yield_interval", "evict_yield_interval", 0, _between(0, 100000)),
    Setting("evict_yield_duration_us", "evict_yield_duration_us", 100, _between(0, 10000)),
    Setting("lru_type", "meta_service.lru_type", 1, _between(0, 1), words=("lru", "sharded_lru")),
    Setting("lru_shard_count", "meta_service.lru_shard_count", 16, _between(1, 1024)),
    Setting("log_path", "log_path", "/var/log/memcache_hybrid", unmet=_NO_LOG),
    Setting("log_output_target", "log_output_target", "file", one_of("screen", "file", "both")),
    Setting("log_rotation_file_size", "log_rotation_file_size", 20, _between(1, 500)),
    Setting("log_rotation_file_count", "log_rotation_file_count", 50, _between(1, 50)),
    Setting("ha_enable", "meta.ha.enable", False, unmet=_NO_LEADER),
    Setting("lease_ttl_ms", "meta.lease_ttl_ms", 10000, _between(1, 2**64 - 1)),
    Setting("kv_events_enable", "kv_events.enable", False, unmet=_NO_EVENTS),
    Setting("kv_events_transport_type", "kv_events.transport", 0, _between(0, 0)),
    Setting("kv_events_endpoint", "kv_events.endpoint", ""),
    Setting("kv_events_model_name", "kv_events.model_name", ""),
    Setting("kv_events_tenant_id", "kv_events.tenant_id", "default"),
    Setting("kv_events_block_size", "kv_events.block_size", 0),
    Setting("kv_events_hash_as_int", "kv_events.hash_as_int", True),
    Setting("kv_events_queue_capacity", "kv_events.queue_capacity", 65536),
    Setting("zmq_enable_curve", "zmq.enable_curve", False),
    Setting("zmq_public_key", "zmq.public_key", ""),
    Setting("zmq_private_key", "zmq.private_key", "***"),
]
# Only files have these. They tune parts of MemCache that the store does not have.
_FILE_ONLY = [
    *"client.batch_option.chunk.count client.batch_option.chunk.size dynamic_config.enable".split(),
    *"dynamic_config.interval local_service.dram.best_effort.enabled meta_service.alloc.max_value_mode.enabled".split(),
    *"meta_service.metrics_report_interval_seconds meta_service.storage.metadata_mode rewarm.dram_watermark".split(),
    *"storage.async_flush.batch_limit storage.async_flush.interval_ms storage.pending_wait.timeout".split(),
    "storage.prefetch.enabled",
    *(setting.key for setting in _tls("", "metrics.")),
]
_KEYS = {KEY_PREFIX + key for key in (*(setting.key for setting in LOCAL + META), *_FILE_ONLY)}


def is_known(key: str) -> bool:
    """One file often serves both sides, and holds the settings of MemCache's disk layer too."""
    return key in _KEYS or key.startswith("ubsio.")
