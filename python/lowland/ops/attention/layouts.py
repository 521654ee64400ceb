"""Ascend's layouts and lengths, in the terms of the serving kernel."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built, with_dense_rows

Span = tuple[int, int]  # a sequence's first token, and its length


def standard(name: str, tensor: Tensor, layout: str, heads: int) -> Tensor:
    """As batch, token, head, depth. It is a view if the rows are dense."""
    shape = list(tensor.shape)
    fits = len(shape) == len(layout) and heads > 0
    if not fits or (shape[2] % heads if layout == "BSH" else shape[layout.index("N")] != heads):
        raise ArgumentError(f"{name} of shape {shape} is not {layout} with {heads} heads")
    tensor = with_dense_rows(tensor)
    if layout == "BSH":
        return tensor.view(*shape[:2], heads, shape[2] // heads)
    if len(shape) == 3:
        tensor, layout = tensor[None], "B" + layout.replace("T", "S")
    return tensor if layout == "BSND" else tensor.permute([layout.index(axis) for axis in "BSND"])


def described(sizes: Sequence[int], layout: str) -> Tensor:
    """A meta tensor in that layout. `sizes` are batch, token, head, depth."""
    batch, tokens, heads, depth = sizes
    extents = {"B": batch, "S": tokens, "T": tokens, "N": heads, "D": depth, "H": heads * depth}
    return torch.empty([extents[axis] for axis in layout], device="meta")


def cache_layout(cache: Tensor, block_size: int, heads: int) -> str:
    if cache.dim() == 5:
        raise not_built("a cache in the NZ layout")
    if cache.dim() == 3:
        return "BSH"
    return "BNSD" if cache.shape[1:2] == (heads,) and block_size in (0, *cache.shape[2:3]) else "BSND"


def each_own(name: str, lengths: list[int], batch: int, limit: int) -> list[Span]:
    """Start and length, for sequences that each have a batch entry or a row of the block table."""
    lengths = (lengths or [limit]) * (batch if len(lengths) <= 1 else 1)
    if len(lengths) < batch or not all(0 <= length <= limit for length in lengths[:batch]):
        raise ArgumentError(f"{name} are {lengths}; expected {batch} lengths of at most {limit}")
    return [(0, length) for length in lengths[:batch]]


def end_to_end(name: str, ends: list[int], limit: int) -> list[Span]:
    if not ends or [0, *ends] != sorted([0, *ends]) or ends[-1] > limit:
        raise ArgumentError(f"{name} are {ends}; expected running totals of at most {limit} tokens")
    return [(start, stop - start) for start, stop in itertools.pairwise([0, *ends])]


def per_score(name: str, tensor: Tensor, sequences: int, heads: int, queries: int, keys: int) -> Tensor:
    """A mask or a bias as batch, query, head, key. It may cover more than the longest sequences."""
    wide = tensor
    if wide.dim() == 2:  # for one query the rows are the batch's
        wide = wide[:, None] if queries == 1 and len(wide) == sequences else wide[None]
    if wide.dim() == 3:
        wide = wide[:, None]
    fits = wide.dim() == 4 and len(wide) in (1, sequences) and wide.shape[1] in (1, heads)
    if not fits or wide.shape[2] < queries or wide.shape[3] < keys:
        raise ArgumentError(f"{name} of shape {list(tensor.shape)} does not cover {[sequences, heads, queries, keys]}")
    return with_dense_rows(wide).expand(-1, heads, -1, -1).transpose(1, 2)
