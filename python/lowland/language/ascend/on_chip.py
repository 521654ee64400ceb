"""What names Ascend's on-chip memories or instructions. It can be imported, and is refused where a kernel uses it."""

from collections.abc import Callable
from typing import Any


def _refused(name: str) -> Callable[..., None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{name} works on Ascend's on-chip buffers, which are not modelled: use tiles")

    return refuse


alloc, subview, to_buffer, to_tensor = map(_refused, ["alloc", "subview", "to_buffer", "to_tensor"])
copy, copy_from_ub_to_l1, custom, fixpipe = map(_refused, ["copy", "copy_from_ub_to_l1", "custom", "fixpipe"])
