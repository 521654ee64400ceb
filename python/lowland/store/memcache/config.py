"""LocalConfig, MetaConfig and their files. One row describes each setting: its attribute, key, default and check."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import urlsplit

from lowland._core.store import parse_size
from lowland.store.memcache.codes import log

KEY_PREFIX = "ock.mmc."
MAX_SIZE = 1 << 40


class RangeError(ValueError):
    """A value that can be read but is not allowed. MemCache has a code of its own for that."""


class Setting(NamedTuple):
    name: str
    key: str
    default: str | int | bool
    check: Callable[[Any], object] = str
    unmet: str = ""  # why a value other than the default does not get what it asks for


def _between(least: int, most: int) -> Callable[[int], None]:
    def check(number: int) -> None:
        if not least <= number <= most:
            raise RangeError(f"{number} is out of range; expected {least} to {most}")

    return check


def _size(text: str) -> None:
    if parse_size(text) > MAX_SIZE:
        raise RangeError(f"'{text}' is more than the limit of 1 TiB")


def _one_of(*choices: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if text.lower() not in choices:
            raise ValueError(f"'{text}' is unknown; expected {', '.join(choices[:-1])} or {choices[-1]}")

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
_NO_DISK = "the store has no disk tier; start one with `lowland store serve --disk`"
_NO_RETRY = "a call fails at once while the daemon is away"
_THREADS = "LOWLAND_STORE_THREADS sets the number of threads that copy"
_ON_DEMAND = "the store evicts only when a put needs the room"
_NO_LOG = "the store logs to standard error"
_SHARED = [
    Setting("meta_service_url", "meta_service_url", "tcp://127.0.0.1:5000", _url("etcd")),
    Setting("log_level", "log_level", "info", _one_of("debug", "info", "warn", "warning", "error")),
    Setting("ubs_io_enable", "ubs_io.enable", False, unmet=_NO_DISK),
    *_tls("", ""),
    *_tls("config_store_", "config_store."),
]
_LOCAL = [
    *_SHARED,
    Setting("config_store_url", "local_service.config_store_url", "tcp://127.0.0.1:6000", _url("etcd", "reg")),
    Setting("world_size", "local_service.world_size", 256, _between(1, 1024)),
    Setting("protocol", "local_service.protocol", "host_rdma", _one_of(*_PROTOCOLS)),
    Setting("hcom_url", "local_service.hcom_url", "tcp://127.0.0.1:7000", _url()),
    Setting("storage_enabled", "local_service.storage.enabled", False, unmet=_NO_DISK),
    Setting("dram_size", "local_service.dram.size", "1GB", _size),
    Setting("max_dram_size", "local_service.max.dram.size", "64GB", _size),
    Setting("hbm_size", "local_service.hbm.size", "0", _size),
    Setting("max_hbm_size", "local_service.max.hbm.size", "0", _size),
    Setting("memory_pool_mode", "local_service.memory.pool.mode", "standard", unmet="the pool has one mode"),
    Setting("client_retry_milliseconds", "client.retry_milliseconds", 0, _between(0, 600000), _NO_RETRY),
    Setting("client_timeout_seconds", "client.timeout.seconds", 60, _between(1, 600)),
    Setting("read_thread_pool_size", "client.read_thread_pool.size", 32, _between(1, 64), _THREADS),
    Setting("write_thread_pool_size", "client.write_thread_pool.size", 4, _between(1, 64), _THREADS),
    Setting("aggregate_io", "client.aggregate.io", True),
    Setting("aggregate_num", "client.aggregate.num", 122, _between(1, 2**32 - 1)),
    *_tls("hcom_", "local_service.hcom.", package=False),
]
_META = [
    *_SHARED,
    Setting("config_store_url", "meta_service.config_store_url", "tcp://127.0.0.1:6000", _url("etcd", "reg")),
    Setting("metrics_url", "meta_service.metrics_url", "http://127.0.0.1:8000", _url()),
    Setting("evict_threshold_high", "evict_threshold_high", 90, _between(1, 99), _ON_DEMAND),
    Setting("evict_threshold_low", "evict_threshold_low", 80, _between(1, 99), _ON_DEMAND),
    Setting("log_path", "log_path", "/var/log/memcache_hybrid", unmet=_NO_LOG),
    Setting("log_rotation_file_size", "log_rotation_file_size", 20, _between(1, 2**31 - 1)),
    Setting("log_rotation_file_count", "log_rotation_file_count", 50, _between(1, 2**31 - 1)),
    Setting(
        "ha_enable", "meta.ha.enable", False, unmet="no leader is elected; name an etcd of three members with etcd://"
    ),
    Setting("lease_ttl_ms", "meta.lease_ttl_ms", 10000, _between(1, 2**32 - 1)),
]
# One file often serves both sides, and vllm-ascend's files have the last.
_KNOWN_KEYS = {KEY_PREFIX + key for key in (*(setting.key for setting in _LOCAL + _META), "rewarm.dram_watermark")}


def from_text(text: str, kind: type) -> Any:
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError(f"'{text}' is not true or false")
        return text.lower() in ("true", "1")
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"'{text}' is not a whole number") from None


def _read_pairs(path: str) -> Iterator[tuple[str, str, str]]:
    """Each setting's file and line, key and text."""
    with open(path, "rb") as file:
        data = file.read()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    content = data.decode("utf-16" if wide else "utf-8-sig", "replace")  # a comment may be in any encoding
    for number, line in enumerate(re.split(r"\r\n?|\n", content), 1):
        key, equals, text = re.sub(r"(^|\s)#.*", "", line).partition("=")
        if equals:
            yield f"{path}:{number}", key.strip(), text.strip().strip("\"'")
        elif key.strip().startswith(KEY_PREFIX):
            log.warning("lowland store: %s:%d: ignoring a line that has no '='", path, number)


class _Config:
    _settings: ClassVar[dict[str, Setting]]
    _variable: ClassVar[str]
    _path_at_import: ClassVar[str | None]
    meta_service_url: str
    tls_enable: bool

    def __init_subclass__(cls, settings: list[Setting], variable: str) -> None:
        cls._settings = {setting.name: setting for setting in settings}
        cls._variable = variable
        cls._path_at_import = os.environ.get(variable)

    def __init__(self) -> None:
        vars(self).update({name: setting.default for name, setting in self._settings.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._settings:
            raise AttributeError(f"{type(self).__name__} has no setting '{name}'")
        kind = type(self._settings[name].default)
        if not isinstance(value, str if kind is str else int):
            raise TypeError(f"{name} is of type {kind.__name__}, not {type(value).__name__}")
        vars(self)[name] = kind(value)

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: {str(value).lower() if isinstance(value, bool) else value}" for name, value in vars(self).items()
        )

    def check(self) -> None:
        """Raises ValueError, or RangeError, with the setting's name."""
        for name, value in vars(self).items():
            try:
                self._settings[name].check(value)
            except ValueError as failure:
                raise type(failure)(f"{name}: {failure}") from None
        self._check_together({name: name for name in self._settings})

    def warn_of_unmet(self, has_disk: bool = False) -> None:
        for name, key, default, _, unmet in self._settings.values():
            if unmet and getattr(self, name) != default and not (has_disk and unmet == _NO_DISK):
                log.warning("lowland store: %s has no effect: %s", key, unmet)

    def _check_together(self, given: dict[str, str]) -> None:
        """`given` says where each setting that was given came from."""
        raise NotImplementedError

    @classmethod
    def from_environment(cls) -> Self | None:
        path = os.environ.get(cls._variable) or cls._path_at_import
        return cls.from_file(path) if path else None

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Raises OSError, or ValueError with the file and line."""
        config = cls()
        by_key = {KEY_PREFIX + setting.key: setting for setting in cls._settings.values()}
        given: dict[str, str] = {}
        for place, key, text in _read_pairs(path):
            if not (setting := by_key.get(key)):
                if key not in _KNOWN_KEYS:
                    log.warning("lowland store: %s: ignoring the unknown key %r", place, key)
                continue
            try:
                if setting.name in given:
                    raise ValueError(f"it was already set at {given[setting.name]}")
                value = from_text(text, type(setting.default))
                setting.check(value)
            except ValueError as failure:
                raise ValueError(f"{place}: {key}: {failure}") from None
            setattr(config, setting.name, value)
            given[setting.name] = place
        config._check_together(given)
        return config


class LocalConfig(_Config, settings=_LOCAL, variable="MMC_LOCAL_CONFIG_PATH"):
    dram_size: str
    hbm_size: str
    protocol: str
    client_timeout_seconds: int

    def _check_together(self, given: dict[str, str]) -> None:
        for name in ("dram_size", "hbm_size"):
            size, most = getattr(self, name), f"max_{name}"
            if most not in given:
                setattr(self, most, size)
            if parse_size(size) > parse_size(getattr(self, most)):
                raise RangeError(f"{given[most]}: {getattr(self, most)} is less than {name}, which is {size}")
        if not self.donated_bytes():
            raise RangeError(f"{given['dram_size']}: the DRAM and HBM sizes are both 0")

    def donated_bytes(self) -> int:
        """What a process with this configuration adds to the pool, all of it host memory."""
        unit = 1 << 30 if self.protocol.lower().startswith("device_") else 2 << 20
        return sum(-(-parse_size(size) // unit) * unit for size in (self.dram_size, self.hbm_size))


class MetaConfig(_Config, settings=_META, variable="MMC_META_CONFIG_PATH"):
    metrics_url: str
    evict_threshold_high: int
    evict_threshold_low: int
    lease_ttl_ms: int

    def _check_together(self, given: dict[str, str]) -> None:
        if self.evict_threshold_low >= self.evict_threshold_high:
            where = given.get("evict_threshold_low") or given["evict_threshold_high"]
            raise RangeError(f"{where}: the low eviction threshold must be below the high one")
