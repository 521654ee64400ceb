"""triton.runtime.cache's managers, in which libraries keep files of their own. Kernels are not kept through them."""

import base64
import importlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from lowland.jit.host import knobs


class FileCacheManager:
    """The files under one key. Each appears whole."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        if override or dump:
            raise NotImplementedError("Triton's override and dump folders do not exist; see LOWLAND_DUMP")
        self.key = key
        self.cache_dir = os.path.join(knobs.cache.dir, key)
        self.lock_path = self._make_path("lock")
        # With the user's own mask the kernel cache's folder might be made writable by a group, and so go unused.
        os.makedirs(knobs.cache.dir, mode=0o700, exist_ok=True)
        os.makedirs(self.cache_dir, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return self.get_file(filename) is not None

    def get_file(self, filename: str) -> str | None:
        path = self._make_path(filename)
        return path if os.path.exists(path) else None

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        """Bytes are written as they are, and anything else as its text. Gives the path."""
        draft = Path(self._make_path(f"draft-{uuid.uuid4().hex}"))
        try:
            draft.write_bytes(data if isinstance(data, bytes) else str(data).encode())
            return str(draft.replace(self._make_path(filename)))
        finally:
            draft.unlink(missing_ok=True)

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps({"child_paths": group}), f"__grp__{filename}")

    def get_group(self, filename: str) -> dict[str, str] | None:
        """The paths that were put under this name, less those that have gone since."""
        listing = self.get_file(f"__grp__{filename}")
        if listing is None:
            return None
        paths = json.loads(Path(listing).read_text())["child_paths"]
        return {name: path for name, path in paths.items() if os.path.exists(path)}


def get_cache_manager(key: str) -> Any:
    """`key` is hexadecimal. TRITON_CACHE_MANAGER may name another class, as module:class."""
    module, _, name = os.environ.get("TRITON_CACHE_MANAGER", "").partition(":")
    kind = getattr(importlib.import_module(module), name) if module else FileCacheManager
    return kind(base64.b32encode(bytes.fromhex(key)).decode().rstrip("="))
