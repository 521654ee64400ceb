"""What grouped products and their gradients share: reading `group_list`, and the activations."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, listed
from lowland.ops.rows.activations import fast_gelu

Spans = list[tuple[int, slice]]  # each group's number, and its part of the grouped axis

ACTIVATIONS: dict[int | None, Callable[[Tensor], Tensor] | None] = {
    None: None,
    0: None,
    1: F.relu,
    2: functools.partial(F.gelu, approximate="tanh"),
    4: fast_gelu,
    5: F.silu,
}


def spans_of(group_list: Tensor | Sequence[int], list_type: int | None, length: int) -> Spans:
    if isinstance(group_list, Tensor):
        check_indices("group_list", group_list)
    rank = group_list.dim() if isinstance(group_list, Tensor) else 1
    entries: list[Any] = listed(group_list)
    is_pairs = list_type == 2
    if list_type not in (None, 0, 1, 2) or rank != 1 + is_pairs or (is_pairs and any(len(e) != 2 for e in entries)):
        raise ArgumentError(f"group_list_type {list_type} does not fit a list of {rank} axes")
    numbers: Sequence[int] = range(len(entries))
    if is_pairs:
        numbers, entries = [number for number, _ in entries], [size for _, size in entries]
    ends = [0, *(itertools.accumulate(entries) if list_type else entries)]
    if ends != sorted(ends) or ends[-1] > length:
        raise ArgumentError(f"the groups end at {ends[1:]}; expected rising ends up to {length}")
    return [(number, slice(*span)) for number, span in zip(numbers, itertools.pairwise(ends), strict=True)]
