"""Compiles the shim in src/torch against the PyTorch that is installed, once, and keeps it in the user's cache."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

OLDEST_TORCH, NEWEST_TESTED_TORCH = (2, 10), (2, 16)

_SOURCES = Path(__file__).parents[1] / "src"
_TORCH = Path(torch.__file__).parent
_FLAGS = "-std=c++20 -O2 -DNDEBUG -DAT_PER_OPERATOR_HEADERS -fPIC -fvisibility=hidden -Wfatal-errors".split()


class BuildError(RuntimeError):
    """The shim cannot be built, so there is no npu device."""


def _torch_version() -> tuple[int, ...]:
    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def _key() -> str:
    # Two builds of PyTorch from source can have one version.
    sizes = [(_TORCH / "lib" / f"lib{name}.so").stat().st_size for name in ("c10", "torch_cpu", "torch_python")]
    facts = torch.__version__, torch.version.git_version, sizes, sysconfig.get_config_var("SOABI"), _FLAGS
    digest = hashlib.sha256(repr(facts).encode())
    for path in (*sorted(_SOURCES.glob("torch/*.*")), _SOURCES / "base/huge_pages.h"):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _cache_folder() -> Path:
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = (chosen if chosen.is_absolute() else Path.home() / ".cache") / "lowland"
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    facts = folder.stat()
    # Code is loaded from it. Root's will do, as in an image that was built with the shim in it.
    if facts.st_uid not in (0, os.geteuid()) or facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise BuildError(f"other users can write to {folder}; run chmod go-w on it, or set XDG_CACHE_HOME")
    return folder


def compile_flags() -> list[str]:
    headers = (_TORCH / "include", _TORCH / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    return [*_FLAGS, f"-I{_SOURCES}", *(flag for folder in headers for flag in ("-isystem", str(folder)))]


def units() -> list[str]:
    """The sources as two translation units. Each costs a reading of PyTorch's headers, and they compile at once."""
    names = sorted(path.name for path in _SOURCES.glob("torch/*.cpp"))
    halves = ([name for name in names if name.startswith("backend") is side] for side in (False, True))
    return ["".join(f'#include "torch/{name}"\n' for name in half) for half in halves]


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    found = next((each for each in ([named] if named else [["g++"], ["clang++"]]) if shutil.which(each[0])), None)
    if found is None:
        cause = f"CXX names {named[0]!r}, which was not found" if named else "none was found"
        raise BuildError(
            f"the npu device needs a C++ compiler, and {cause}. On Debian or Ubuntu: apt install g++. "
            "On Fedora: dnf install gcc-c++"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise BuildError(
            "the npu device needs Python's headers. On Debian or Ubuntu: apt install "
            f"python3.{sys.version_info.minor}-dev. On Fedora: dnf install python3-devel"
        )
    return found


def _failure(log: Path) -> BuildError:
    lines = log.read_text(errors="replace").splitlines()
    first = next((line for line in lines if "error" in line), lines[-1] if lines else "the compiler said nothing")
    advice = "It takes a compiler with C++20, such as GCC 11 or later."
    if _torch_version() > NEWEST_TESTED_TORCH:
        newest = "{}.{}".format(*NEWEST_TESTED_TORCH)
        advice = f"This lowland knows PyTorch up to {newest}: upgrade lowland, or install 'torch=={newest}.*'."
    return BuildError(
        f"the npu device does not compile against PyTorch {torch.__version__}. {advice}\n{first}\nSee {log}"
    )


def _build(library: Path) -> None:
    """The caller holds the lock. The library appears whole or not at all."""
    command, log = _compiler(), library.with_suffix(".log")
    for abandoned in library.parent.glob(f"{library.stem}.build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    print(f"lowland: building the npu device for PyTorch {torch.__version__}, once", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(prefix=f"{library.stem}.build-", dir=library.parent) as folder:
        built = Path(folder, library.name)

        def run(*arguments: str, source: str = "") -> None:
            variables = os.environ | {"TMPDIR": folder}
            done = subprocess.run([*command, *arguments], input=source.encode(), capture_output=True, env=variables)
            if done.returncode:
                log.write_bytes(done.stdout + done.stderr)
                raise _failure(log)

        objects = {f"{folder}/{number}.o": source for number, source in enumerate(units())}
        with ThreadPoolExecutor() as pool:
            flags = [*compile_flags(), "-c", "-x", "c++", "-", "-o"]
            for compiling in [pool.submit(run, *flags, name, source=source) for name, source in objects.items()]:
                compiling.result()
        run(
            "-shared", *objects, "-o", str(built), "-s", f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"
        )
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(library)
    log.unlink(missing_ok=True)


def _import(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("lowland_shim", library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_or_build(library: Path, retry: bool) -> ModuleType:
    try:
        return _import(library)
    except ImportError:
        pass
    with library.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return _import(library)  # another process may have built it meanwhile
        except ImportError:
            if not retry and (log := library.with_suffix(".log")).exists():
                raise _failure(log) from None
        _build(library)
        return _import(library)


def load(retry: bool = True) -> ModuleType:
    """The compiled shim. Without `retry`, a build that has failed before fails at once."""
    if _torch_version() < OLDEST_TORCH:
        raise BuildError("the npu device needs PyTorch {}.{} or later, not {}".format(*OLDEST_TORCH, torch.__version__))
    try:
        return _import_or_build(_cache_folder() / f"shim-{_key()}.so", retry)
    except (OSError, ImportError) as error:
        raise BuildError(
            f"the npu device cannot be built or loaded: {error}. XDG_CACHE_HOME chooses where it is kept"
        ) from error
