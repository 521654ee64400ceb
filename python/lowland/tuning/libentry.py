"""The two decorators that kernel libraries such as FlagGems take from `triton.runtime.libentry`."""

from collections.abc import Callable
from typing import Any

from lowland.jit import KernelInterface
from lowland.tuning.autotuner import Autotuner
from lowland.tuning.decorator import autotune
from lowland.tuning.layers import jit_function_in, layers
from lowland.tuning.rules import Heuristics

# Every tuner here already keeps its results on disk, which is all that a LibTuner adds.
LibTuner = Autotuner
libtuner = autotune


class LibEntry(KernelInterface):
    """A launch returns the compiled kernel, and the constants that tuning, heuristics and defaults supplied."""

    def __init__(self, fn: Any) -> None:
        self.fn = fn
        self.arg_names = fn.arg_names
        self.jit_function = jit_function_in(fn)
        self.signature = self.jit_function.signature
        self._constants: dict[Any, dict[str, Any]] = {}

    def run(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        compiled = self.fn.run(*args, **kwargs)
        if compiled not in self._constants:
            self._constants[compiled] = self._supplied(dict(zip(self.arg_names, args, strict=False), **kwargs))
        return compiled, self._constants[compiled]

    def warmup(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.warmup(*args, **kwargs)

    def _supplied(self, arguments: dict[str, Any]) -> dict[str, Any]:
        supplied = {
            parameter.name: arguments.get(parameter.name, parameter.default)
            for parameter in self.jit_function.params
            if parameter.is_constexpr and parameter.has_default
        }
        for layer in layers(self.fn):
            if isinstance(layer, Autotuner):
                supplied |= layer.best_config.all_kwargs()
            elif isinstance(layer, Heuristics):
                supplied |= layer.derive(arguments | supplied)
        return supplied


def libentry() -> Callable[[Any], LibEntry]:
    return LibEntry
