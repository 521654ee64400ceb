"""LocalConfig, MetaConfig and their files."""

import codecs
import os
import re
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from lowland._core.store import parse_size
from lowland.store.memcache.codes import log
from lowland.store.memcache.settings import KEY_PREFIX, LOCAL, META, NO_DISK, RangeError, Setting, is_known, one_of


def from_text(text: str, kind: type) -> Any:
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError(f"'{text}' is not true or false")
        return text.lower() in ("true", "1")
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"'{text}' is not a whole number") from None


def _read_value(setting: Setting, text: str) -> Any:
    if setting.words:
        one_of(*setting.words)(text)
        return setting.words.index(text.lower())
    value = from_text(text, type(setting.default))
    setting.check(value)
    return value


def _read_pairs(path: str) -> Iterator[tuple[str, str, str]]:
    """Each setting's file and line, key and text."""
    with open(path, "rb") as file:
        data = file.read()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    content = data.decode("utf-16" if wide else "utf-8-sig", "replace")  # a comment may be in any encoding
    for number, line in enumerate(re.split(r"\r\n?|\n", content), 1):
        key, equals, text = re.sub(r"(^|\s)#.*|^\s*;.*", "", line).partition("=")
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
        if kind is int and int(value) < 0:
            raise TypeError(f"{name} cannot be negative")
        if name != "zmq_private_key":  # nothing uses it, and MemCache never shows it
            vars(self)[name] = kind(value)

    def __repr__(self) -> str:
        shown = {name: str(value).lower() if isinstance(value, bool) else value for name, value in vars(self).items()}
        return "\n".join([f"{type(self).__name__} {{", *(f"  {name}: {value}" for name, value in shown.items()), "}"])

    def check(self) -> None:
        """Raises ValueError, or RangeError, with the setting's name."""
        for name, value in vars(self).items():
            try:
                self._settings[name].check(value)
            except ValueError as failure:
                raise type(failure)(f"{name}: {failure}") from None
        self._check_together({name: name for name in self._settings})

    def warn_of_unmet(self, has_disk: bool = False) -> None:
        for name, key, default, _, unmet, _ in self._settings.values():
            if unmet and getattr(self, name) != default and not (has_disk and unmet == NO_DISK):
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
                if not is_known(key):
                    log.warning("lowland store: %s: ignoring the unknown key %r", place, key)
                continue
            try:
                if setting.name in given:
                    raise ValueError(f"it was already set at {given[setting.name]}")
                setattr(config, setting.name, _read_value(setting, text))
            except (ValueError, TypeError) as failure:
                raise ValueError(f"{place}: {key}: {failure}") from None
            given[setting.name] = place
        config._check_together(given)
        return config

    str = __repr__  # last, because it hides the built-in name from the annotations after it


class LocalConfig(_Config, settings=LOCAL, variable="MMC_LOCAL_CONFIG_PATH"):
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

    def donated_bytes(self) -> int:
        """What a process with this configuration adds to the pool, all of it host memory."""
        unit = 1 << 30 if self.protocol.lower().startswith("device_") else 2 << 20
        return sum(-(-parse_size(size) // unit) * unit for size in (self.dram_size, self.hbm_size))


class MetaConfig(_Config, settings=META, variable="MMC_META_CONFIG_PATH"):
    metrics_url: str
    metrics_tls_enable: bool
    evict_threshold_high: int
    evict_threshold_low: int
    lease_ttl_ms: int

    def _check_together(self, given: dict[str, str]) -> None:
        if self.evict_threshold_low >= self.evict_threshold_high:
            where = given.get("evict_threshold_low") or given["evict_threshold_high"]
            raise RangeError(f"{where}: the low eviction threshold must be below the high one")
