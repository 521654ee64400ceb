"""One candidate for the autotuner."""

from collections.abc import Callable
from typing import Any

_NOT_OPTIONS = ("kwargs", "pre_hook")


class Config:
    """Values for a kernel's constants, with launch options. Ascend's options go in `kwargs` or are keywords.

    `pre_hook` is called with all the arguments, by name, before each launch that uses this configuration.
    """

    # The options that are set, kept ready because every launch needs them. A slot, because libraries save and rebuild
    # a configuration through its __dict__.
    __slots__ = ("__dict__", "_options")
    _options: dict[str, Any]

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int | None = 4,
        num_stages: int | None = 3,
        num_ctas: int | None = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        ir_override: str | None = None,
        **options: Any,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps = num_warps
        self.num_stages = num_stages
        self.num_ctas = num_ctas
        self.maxnreg = maxnreg
        self.pre_hook = pre_hook
        self.ir_override = ir_override
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        options = {key: each for key, each in vars(self).items() if each is not None and key not in _NOT_OPTIONS}
        super().__setattr__("_options", options)

    def all_kwargs(self) -> dict[str, Any]:
        """Every keyword that a launch gets from this configuration."""
        return {**self.kwargs, **self._options}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset((name, repr(value)) for name, value in self.all_kwargs().items()))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        return f"Config({self})"
