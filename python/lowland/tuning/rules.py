"""Constants that are computed from a launch's other arguments."""

from collections.abc import Callable
from typing import Any

from lowland.jit import KernelInterface

Rules = dict[str, Callable[[dict[str, Any]], Any]]


class Heuristics(KernelInterface):
    def __init__(self, fn: Any, arg_names: list[str], values: Rules) -> None:
        self.fn = fn
        self.arg_names = arg_names
        self.values = values

    def derive(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The value of each rule. They are also added to `arguments`, so a rule can use the ones before it."""
        derived = {}
        for name, rule in self.values.items():
            derived[name] = arguments[name] = rule(arguments)
        return derived

    def run(self, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(self.derive(dict(zip(self.arg_names, args, strict=False), **kwargs)))
        return self.fn.run(*args, **kwargs)

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        kwargs.update(self.derive(dict(zip(self.arg_names, args, strict=False), **kwargs)))
        return self.fn.warmup(*args, grid=grid, **kwargs)


def heuristics(values: Rules) -> Callable[[Any], Heuristics]:
    """Decorate a kernel so that each name in `values` is computed, at every launch, from the arguments by name."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
