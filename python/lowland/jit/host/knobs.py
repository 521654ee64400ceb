"""triton.knobs: Triton's environment variables, as attributes. Setting one sets its variable."""

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any, Self

from lowland._core.runtime import cache_folder
from lowland.jit import hooks
from lowland.jit.environment import warn_once
from lowland.settings import is_switched_on


class _Text:
    def __init__(self, variable: str) -> None:
        self.key = variable

    def __get__(self, group: object, owner: type | None = None) -> Any:
        return os.environ.get(self.key)

    def __set__(self, group: object, value: Any) -> None:
        if value is None:
            os.environ.pop(self.key, None)
        else:
            os.environ[self.key] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: object) -> None:
        self.__set__(group, None)


class _Switch(_Text):
    def __get__(self, group: object, owner: type | None = None) -> bool:
        return is_switched_on(self.key)


class _CacheFolder(_Text):
    def __get__(self, group: object, owner: type | None = None) -> str:
        return os.environ.get(self.key) or cache_folder()


class _Hook:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, group: object, owner: type | None = None) -> Any:
        return hooks.installed[self.name]

    def __set__(self, group: object, value: Any) -> None:
        hooks.install(self.name, value)

    def __delete__(self, group: object) -> None:
        hooks.install(self.name, hooks.HookChain())


class _NotObeyed:
    """Libraries read it. To set it asks for something that is not built."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, group: object, owner: type | None = None) -> Any:
        return self.value

    def __set__(self, group: object, value: Any) -> None:
        if value and value != self.value:
            warn_once(f"Triton's knob `{self.name}` has no effect in lowland")

    def __delete__(self, group: object) -> None:
        pass


class base_knobs:
    @property
    def knob_descriptors(self) -> dict[str, _Text]:
        return {name: knob for name, knob in vars(type(self)).items() if isinstance(knob, _Text)}

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> Self:
        return copy.copy(self)

    def reset(self) -> Self:
        vars(self).clear()
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes, on leaving, what was set inside."""
        plain = dict(vars(self))
        variables = {knob: os.environ.get(knob.key) for knob in self.knob_descriptors.values()}
        installed = {name: hook for name, hook in hooks.installed.items() if name in vars(type(self))}
        try:
            yield
        finally:
            vars(self.reset()).update(plain)
            for knob, value in variables.items():
                knob.__set__(self, value)
            for name, hook in installed.items():
                hooks.install(name, hook)


def _group(**knobs: Any) -> Any:
    members = {name: knob if isinstance(knob, (_Text, _Hook)) else _NotObeyed(knob) for name, knob in knobs.items()}
    return type("Knobs", (base_knobs,), members)()


autotuning = _group(print=_Switch("TRITON_PRINT_AUTOTUNING"), cache=_Switch("TRITON_CACHE_AUTOTUNING"))
cache = _group(dir=_CacheFolder("TRITON_CACHE_DIR"))
language = _group(fp32_default=_Text("TRITON_F32_DEFAULT"))
# Of the rest, plain values are only for libraries to read: kernels are always compiled, and no libdevice is linked.
runtime = _group(
    debug=_Switch("TRITON_DEBUG"),
    **{name: _Hook() for name in hooks.installed},
    interpret=False,
)
nvidia = _group(libdevice_path="")
compilation = _group(always_compile=False, disable_line_info=False, front_end_debugging=False, listener=None)
propagate_env = True
