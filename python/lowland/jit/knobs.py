"""triton.knobs: Triton's environment variables, as attributes. Setting one sets its variable."""

import os
from typing import Any

from lowland._core.runtime import cache_folder
from lowland.jit.options import is_switched_on


class _Text:
    def __init__(self, variable: str) -> None:
        self.variable = variable

    def __get__(self, group: object, owner: type | None = None) -> Any:
        return os.environ.get(self.variable)

    def __set__(self, group: object, value: Any) -> None:
        if value is None:
            os.environ.pop(self.variable, None)
        else:
            os.environ[self.variable] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: object) -> None:
        self.__set__(group, None)


class _Switch(_Text):
    def __get__(self, group: object, owner: type | None = None) -> bool:
        return is_switched_on(self.variable)


class _CacheFolder(_Text):
    def __get__(self, group: object, owner: type | None = None) -> str:
        return os.environ.get(self.variable) or cache_folder()


def _group(**knobs: Any) -> Any:
    return type("Knobs", (), knobs)()


autotuning = _group(print=_Switch("TRITON_PRINT_AUTOTUNING"), cache=_Switch("TRITON_CACHE_AUTOTUNING"))
cache = _group(dir=_CacheFolder("TRITON_CACHE_DIR"))
language = _group(fp32_default=_Text("TRITON_F32_DEFAULT"))
# Libraries read the rest. Kernels are always compiled, no hook is called, and no libdevice file is linked.
runtime = _group(
    debug=_Switch("TRITON_DEBUG"),
    interpret=False,
    launch_enter_hook=None,
    launch_exit_hook=None,
    jit_cache_hook=None,
    jit_post_compile_hook=None,
)
nvidia = _group(libdevice_path="")
