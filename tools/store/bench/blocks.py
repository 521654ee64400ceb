"""A batch of KV-cache blocks, laid out as in MemCache's benchmark: a tensor of (layer, slot, bytes) for each size."""

from typing import Any, NamedTuple

import numpy as np

ALIGNMENT = 2 << 20


class Workload(NamedTuple):
    title: str
    layers: int
    sizes: tuple[int, ...]  # of a layer's pieces

    @property
    def value_bytes(self) -> int:
        return self.layers * sum(self.sizes)


WORKLOADS = {
    "block": Workload("1 MiB in one piece", 1, (1 << 20,)),
    "layers": Workload("8.6 MiB in 122 pieces", 61, (128 << 10, 16 << 10)),
}


def aligned_zeros(size: int) -> np.ndarray:
    """With its pages committed."""
    memory = np.full(size + ALIGNMENT, 0, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


class Blocks:
    def __init__(self, workload: Workload, slots: int, device: str, seed: int | None = None) -> None:
        """Random with a seed, and zero without."""
        self.tensors: list[Any] = []
        random = np.random.default_rng(seed)
        for size in workload.sizes:
            array = aligned_zeros(workload.layers * slots * size)
            if seed is not None:
                array.view(np.uint64)[:] = random.bit_generator.random_raw(array.size // 8)
            self.tensors.append(array.reshape(workload.layers, slots, size))
        if device != "cpu":
            import torch

            self.tensors = [torch.from_numpy(array).to(device) for array in self.tensors]
        self.pieces = [
            [tensor[layer, slot] for layer in range(workload.layers) for tensor in self.tensors]
            for slot in range(slots)
        ]
        self.starts = [
            [piece.ctypes.data if device == "cpu" else piece.data_ptr() for piece in row] for row in self.pieces
        ]
        self.sizes = [list(workload.sizes) * workload.layers] * slots

    def change(self) -> None:
        """Make every byte differ from what has been stored so far."""
        for tensor in self.tensors:
            tensor += 1

    def equals(self, other: "Blocks", turn: int) -> bool:
        """Does each slot hold what `other` has `turn` slots further on?"""
        cut = len(self.pieces) - turn
        return all(
            bool((mine[:, :cut] == theirs[:, turn:]).all() and (mine[:, cut:] == theirs[:, :turn]).all())
            for mine, theirs in zip(self.tensors, other.tensors, strict=True)
        )
