"""What `for` and `while` can run over."""

from typing import Any

from lowland.language.constant import plain


class Bounds:
    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        self.start, self.end = plain((0, arg1) if arg2 is None else (arg1, arg2))
        self.step = 1 if step is None else plain(step)


class static_range(Bounds):
    """Unrolled when the kernel is compiled: its counter is a constant."""


class range(Bounds):
    """Python's `range`, with scheduling hints that change no result."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
        bind_sub_block: bool = False,
    ) -> None:
        super().__init__(arg1, arg2, step)
        self.num_stages = plain(num_stages)


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    """The condition of a `while`, with a hint that changes no result."""
    return arg1
