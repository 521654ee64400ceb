"""Show the back end, processor features, C compiler, GPUs and cache."""

import argparse
import json
import os
import platform
import shlex
from collections.abc import Callable
from pathlib import Path

import lowland
from lowland import variables
from lowland._core import cpu, cuda, runtime


def _pytorch() -> str:
    import torch

    return torch.__version__


def _back_end() -> str:
    from lowland import device

    return f"{device.backend()}, shown as {device.device_count()} x {device.soc().name}"


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, 'unnamed')} ({platform.machine()})"


def _gpus() -> str:
    found = map(cuda.describe, range(cuda.count()))
    return (
        "; ".join(f"{name} (sm_{arch}, {sms} SMs, {size / 2**30:.0f} GiB)" for name, arch, sms, size in found) or "none"
    )


def _cache() -> str:
    folder = runtime.cache_folder()
    sizes = [entry.stat().st_size for entry in os.scandir(folder)]
    caveat = "" if os.access(folder, os.W_OK) else ", read-only"
    return f"{folder} ({len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB{caveat})"


def _settings() -> str:
    given = (f"{name}={shlex.quote(os.environ[name])}" for name in variables.NAMES if name in os.environ)
    return " ".join(given) or "none"


_FACTS: dict[str, Callable[[], str]] = {
    "lowland": lambda: lowland.__version__,
    "Python": platform.python_version,
    "PyTorch": _pytorch,
    "back end": _back_end,
    "processor": _processor,
    "vectors": lambda: cpu.isa() + (f", with {level} for products" if (level := cpu.products()) else ""),
    "threads": lambda: f"{runtime.thread_count()}, of {cpu.count()} cores allowed",
    "C compiler": lambda: "".join(runtime.c_compiler()),
    "GPU": _gpus,
    "NVRTC": lambda: "{1}.{2} ({0})".format(*cuda.nvrtc()),
    "cache": _cache,
}


def _find(fact: Callable[[], str]) -> str:
    try:
        return fact()
    except Exception as error:  # this command matters most when something is broken
        return f"unavailable: {error}"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("lowland info", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    as_json = parser.parse_args(arguments).json
    settings = _settings()  # before lowland adds its own
    lowland.activate()
    facts = {name: _find(fact) for name, fact in _FACTS.items()} | {"settings": settings}
    print(json.dumps(facts) if as_json else "\n".join(f"{name:12}{text}" for name, text in facts.items()))
    return 0
