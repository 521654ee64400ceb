"""Copies between tokens and the slots of a paged KV cache."""

import functools
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.device.formats import Format, format_of
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import (
    check_axes,
    check_floats,
    check_indices,
    check_range,
    check_shape,
    if_outside,
    not_built,
    padded,
    prepare_to_write,
)
from lowland.ops.declaration import operator
from lowland.ops.rows.norms import normalise
from lowland.ops.rows.rotary import npu_interleave_rope
from lowland.tracers import is_traced, only_describes, refuse_tracing

tl: Any = lowland.language


@jit
def _move_tokens(
    tokens: Any,
    cache: Any,
    slots: Any,
    token_strides: Any,
    cache_strides: Any,
    cache_shape: Any,
    TO_CACHE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    pages, page_size, runs, run_length = cache_shape
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + token).to(tl.int64)
    is_cached = (slot >= 0) & (slot < tl.cast(pages, tl.int64) * page_size)
    at = tl.arange(0, PADDED)
    in_tokens = tokens + token * token_strides[0] + at * token_strides[2]
    in_cache = (
        cache + slot // page_size * cache_strides[0] + slot % page_size * cache_strides[1] + at * cache_strides[3]
    )
    for _ in range(runs):
        if TO_CACHE:
            tl.store(in_cache, tl.load(in_tokens, at < run_length), is_cached & (at < run_length))
        else:
            tl.store(in_tokens, tl.load(in_cache, is_cached & (at < run_length), 0), at < run_length)
        in_tokens += token_strides[1]
        in_cache += cache_strides[2]


def _by_slot(tokens: Tensor, cache: Tensor, mode: str | None) -> Tensor:
    """A cache as pages, slots, runs and a run's elements. The NZ layout has its runs before its slots."""
    if cache.dim() == 4 and cache.shape[1:3].numel() and tokens.dim() in (2, 3) and cache.dtype is tokens.dtype:
        width = tokens.shape[1:].numel()
        fits_plain = cache.shape[2:] == tokens.shape[1:] if tokens.dim() == 3 else cache.shape[2:].numel() == width
        fits_nz = mode == "PA_NZ" and cache.shape[1] * cache.shape[3] == width
        if fits_nz and not (fits_plain and _is_plain_format(cache)):
            return cache.transpose(1, 2)
        if fits_plain:
            return cache
    found = f"tokens of {tokens.dtype} {list(tokens.shape)} do not fit a cache of {cache.dtype} {list(cache.shape)}"
    raise ArgumentError(found)


def _is_plain_format(cache: Tensor) -> bool:
    refuse_tracing()  # a graph may hand the operator a copy, which has lost the tag
    return cache.device.type != "npu" or format_of(cache) != Format.FRACTAL_NZ


def _move(tokens: Tensor, cache: Tensor, slots: Tensor, to_cache: bool) -> None:
    runs = tokens.reshape(len(tokens), *cache.shape[2:])
    geometry = runs.stride(), cache.stride(), tuple(cache.shape)
    _move_tokens[(len(slots),)](runs, cache, slots, *geometry, to_cache, padded(cache.shape[3]))
    if not to_cache and runs.data_ptr() != tokens.data_ptr():
        tokens.copy_(runs.view(tokens.shape))


def scatter(pairs: list[tuple[Tensor, Tensor]], name: str, slots: Tensor, mode: str | None) -> None:
    check_indices(name, slots, 1)
    caches = [_by_slot(tokens, cache, mode) for tokens, cache in pairs]
    if only_describes(slots):
        return
    for tokens, _ in pairs:
        check_shape(name, slots, len(tokens))
    capacity = min(cache.shape[0] * cache.shape[1] for cache in caches)

    def refuse(stray: int, _: Tensor) -> None:
        raise ArgumentError(f"{name} holds {stray}, and the cache has {capacity} slots")

    if_outside(slots, -(2**63), capacity, refuse)
    for cache in caches:
        prepare_to_write("a cache", cache)
    for (tokens, _), cache in zip(pairs, caches, strict=True):
        _move(tokens, cache, slots.contiguous(), to_cache=True)


@operator(
    writes="key_cache value_cache",
    unbuilt={"Tensor?": "compress_lens compress_seq_offsets seq_lens"},
    refuses_gradient=True,
    opaque=True,
)
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
) -> None:
    """Puts token i in slot `slot_mapping[i]` of both caches. A negative slot skips it."""
    if cache_mode not in (None, "Norm", "PA_NZ"):
        raise ArgumentError(f"cache_mode is {cache_mode!r}; expected 'Norm' or 'PA_NZ'")
    scatter([(key, key_cache), (value, value_cache)], "slot_mapping", slot_mapping, cache_mode)


@operator(writes="key_cache value_cache", refuses_gradient=True, opaque=True)
def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """The older name of `npu_scatter_pa_kv_cache`."""
    scatter([(key, key_cache), (value, value_cache)], "slot_indices", slot_indices, "PA_NZ")


@operator(writes="key_cache", refuses_gradient=True, opaque=True)
def npu_scatter_pa_cache(key: Tensor, slot_mapping: Tensor, *, key_cache: Tensor) -> None:
    """The same for one cache, in the plain layout."""
    scatter([(key, key_cache)], "slot_mapping", slot_mapping, "Norm")


@operator(writes="key value", refuses_gradient=True, opaque=True)
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Copies the sequences, end to end, into `key` and `value`."""
    check_indices("block_tables", block_tables, 2)
    check_indices("seq_lens", seq_lens, 1)
    check_shape("seq_lens", seq_lens, len(block_tables) + is_seq_lens_cumsum)
    if seq_offset is not None:
        check_indices("seq_offset", seq_offset)
        check_shape("seq_offset", seq_offset, len(block_tables))
        check_range("seq_offset", seq_offset, 0, 2**31)
    pairs = [
        (key, _by_slot(key, key_cache, "PA_NZ")),
        (value, _by_slot(value, value_cache, "PA_NZ")),
    ]
    if only_describes(key):
        return
    lengths = (seq_lens.diff() if is_seq_lens_cumsum else seq_lens).long()
    room = min(len(key), len(value))
    check_range("a length of seq_lens", lengths, 0, room + 1)
    check_range("the sum of seq_lens", lengths.sum(), 0, room + 1)
    sequence = torch.repeat_interleave(lengths)
    position = torch.arange(len(sequence), device=key.device) - (lengths.cumsum(0) - lengths)[sequence]

    @functools.cache
    def slots_in(pages: int, page_size: int) -> Tensor:
        entry = position // page_size + (0 if seq_offset is None else seq_offset[sequence] // page_size)
        check_range("the column of block_tables that seq_lens and seq_offset reach", entry, 0, block_tables.shape[1])
        page = block_tables[sequence, entry].long()
        check_range("block_tables", page, 0, pages)
        return page * page_size + position % page_size

    slots = [slots_in(*cache.shape[:2]) for _, cache in pairs]
    prepare_to_write("key", key)
    prepare_to_write("value", value)
    for (tokens, cache), own_slots in zip(pairs, slots, strict=True):
        _move(tokens[: len(own_slots)], cache, own_slots, to_cache=False)


@operator(
    writes="k_cache ckv_cache",
    unbuilt={"Tensor?": "k_rope_scale c_kv_scale k_rope_offset c_kv_offset v"},
    refuses_gradient=True,
)
def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """MLA's keys: normalises the start of each row, rotates the rest, and caches both.

    Returns the caches and, whatever `is_output_kv` says, the rotated and the normalised parts.
    """
    if cache_mode not in ("Norm", "PA", "PA_BNSD"):
        raise not_built(f"cache_mode {cache_mode!r}")
    check_floats(kv=kv)
    check_axes("gamma", gamma, 1)
    check_indices("index", index)
    for name, each in (("kv", kv), ("k_cache", k_cache), ("ckv_cache", ckv_cache)):
        check_axes(name, each, 4)
    normed = normalise(kv[..., : len(gamma)], None, gamma, epsilon)[0]
    rotated = npu_interleave_rope(kv[..., len(gamma) :], cos, sin)
    caches, slots = [k_cache, ckv_cache], index
    if cache_mode == "Norm":  # each entry of the batch has a page of its own
        batch, length = len(kv), k_cache.shape[2]
        check_shape("index", index, batch, kv.shape[2])
        check_shape("k_cache", k_cache, batch, kv.shape[1], length, rotated.shape[3])
        check_shape("ckv_cache", ckv_cache, batch, kv.shape[1], length, len(gamma))
        check_range("index", index, -1, length)
        caches = [each.transpose(1, 2) for each in caches]
        slots = (index + length * torch.arange(batch, device=index.device)[:, None]).masked_fill(index < 0, -1)
    tokens = [each.transpose(1, 2).flatten(0, 1) for each in (rotated, normed)]
    if is_traced(kv):  # this operator returns its arguments, which an opaque one may not
        npu_scatter_pa_kv_cache(tokens[0], tokens[1], caches[0], caches[1], slots.flatten(), cache_mode="Norm")
    else:
        scatter(list(zip(tokens, caches, strict=True)), "index", slots.flatten(), "Norm")
    return k_cache, ckv_cache, rotated, normed
