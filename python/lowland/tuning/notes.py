"""Tuning results, kept in the kernel cache between runs."""

import json
from collections.abc import Sequence
from typing import Any

from lowland._core import runtime
from lowland.tuning.config import Config

_FORMAT = "autotune 1"

Timings = dict[Config, Any]


def _spelling(value: Any) -> str:
    """The same in every process, as a repr that holds an address would not be."""
    if hasattr(value, "cache_key"):
        return str(value.cache_key)
    if hasattr(value, "data_ptr"):
        return f"{value.dtype}{getattr(value, 'shape', '')}"
    return getattr(value, "__qualname__", None) or repr(value)


def name_for(facts: Sequence[Any], configs: Sequence[Config]) -> str:
    return json.dumps([_FORMAT, facts, [config.all_kwargs() for config in configs]], default=_spelling, skipkeys=True)


def remember(name: str, configs: Sequence[Config], timings: Timings) -> None:
    """Stored as a JSON list in the order of `configs`, with null for those that were not timed."""
    runtime.remember(name, json.dumps([timings.get(config) for config in configs], default=float).encode())


def recall(name: str, configs: Sequence[Config]) -> Timings:
    note = runtime.recall(name)
    stored = zip(configs, json.loads(note), strict=True) if note else ()
    return {config: timing for config, timing in stored if timing is not None}
