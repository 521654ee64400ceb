"""What can be imported, and is refused where a kernel uses it."""

from collections.abc import Callable
from typing import Any


def _refused(name: str) -> Callable[..., None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"Triton-Ascend's `{name}` is not built")

    return refuse


conv1d, conv2d, custom = map(_refused, ["conv1d", "conv2d", "custom"])
sparse_gather_load_to_L1buffer = _refused("sparse_gather_load_to_L1buffer")
