"""Whether another process could be changing an argument's memory. Atomics on tiles are quicker where none can."""

import sys
from typing import Any

from lowland.device import as_backing
from lowland.jit.arguments import Memory, tensors_in
from lowland.jit.stand_ins import TensorWrapper


def _is_own_allocation(tensor: Any) -> bool:
    while isinstance(tensor, (Memory, TensorWrapper)):
        tensor = tensor.owner if isinstance(tensor, Memory) else tensor.base
    if hasattr(tensor, "untyped_storage"):
        storage = as_backing(tensor).untyped_storage()
        return storage.resizable() and not storage.is_shared()  # memory that PyTorch was lent cannot be resized
    while "numpy" in sys.modules and isinstance(tensor, sys.modules["numpy"].ndarray):
        if tensor.flags.owndata:
            return True
        tensor = tensor.base
    return False


def is_private(argument: Any) -> bool:
    """True only of what PyTorch or NumPy allocated for this process. A bare address may be anything."""
    owned = [_is_own_allocation(tensor) for tensor in tensors_in(argument)]
    return bool(owned) and all(owned)
