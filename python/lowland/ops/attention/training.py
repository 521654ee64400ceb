"""npu_fusion_attention: its layouts, checks and results."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from lowland.errors import ArgumentError
from lowland.ops.arguments import Lengths, check_choice, check_shape, listed, not_built
from lowland.ops.attention import flash, formula
from lowland.ops.attention.bands import UNLIMITED, band_of, check_sparse_mode, reads_mask
from lowland.ops.attention.dropout import _npu_dropout_gen_mask, next_draw
from lowland.ops.attention.formula import Part, Plan
from lowland.ops.declaration import operator

# The order that turns each layout, once its heads are split out, into batch, heads, sequence, depth.
_AXES = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3), "TND": (0, 2, 1, 3)}
_ROW_COPIES = 8  # Ascend pads each row's maximum and sum to 32 bytes


def heads_first(tensors: Sequence[torch.Tensor], layout: str, heads: int) -> list[torch.Tensor]:
    shapes = [tuple(each.shape) for each in tensors]
    if any(len(shape) != len(layout) for shape in shapes):
        raise ArgumentError(f"layout {layout} has {len(layout)} axes, but query, key and value are {shapes}")
    if layout == "TND":
        tensors = [each[None] for each in tensors]
    elif "H" in layout:
        depth = shapes[0][2] // heads if heads > 0 else 0
        key_heads = shapes[1][2] // depth if depth else 0
        counts = heads, key_heads, key_heads
        if not key_heads or any(shape[2] % count for shape, count in zip(shapes, counts, strict=True)):
            raise ArgumentError(f"head_num {heads} does not divide query, key and value of shapes {shapes} into heads")
        tensors = [each.unflatten(2, (count, -1)) for each, count in zip(tensors, counts, strict=True)]
    query, key, value = (each.permute(_AXES[layout]) for each in tensors)
    if query.shape[1] != heads or not key.shape[1] or heads % key.shape[1]:
        raise ArgumentError(
            f"head_num {heads} must count query's heads and be a multiple of key's, in {layout} {shapes}"
        )
    if key.shape[:3] != value.shape[:3] or query.shape[0] != key.shape[0] or query.shape[3] != key.shape[3]:
        raise ArgumentError(f"query, key and value do not fit together in {layout}: {shapes}")
    return [query, key, value]


def _sequences(name: str, lengths: Lengths, tokens: int) -> list[slice]:
    """From running totals. Zeros at the end stand for empty sequences."""
    if not (ends := listed(lengths)):
        raise ArgumentError(f"layout TND needs {name}")
    totals = list(itertools.accumulate(ends, max))
    if min(ends) < 0 or totals[-1] > tokens or any(end not in (0, top) for end, top in zip(ends, totals, strict=True)):
        raise ArgumentError(f"{name} must be running totals of at most {tokens} tokens, not {list(ends)}")
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *totals, tokens])]


class Settings(NamedTuple):
    """What the forward pass and its gradient must agree on."""

    head_num: int
    layout: str
    atten_mask: torch.Tensor | None
    scale: float
    window: tuple[int, int, int]  # the sparse mode and its two edges
    ends: tuple[Lengths, Lengths]  # of the packed queries and keys
    softmax_layout: str
    keep_prob: float
    draw: tuple[int, int]  # the seed and offset of the dropout mask
    dropout_mask: torch.Tensor | None = None


def _check_settings(settings: Settings) -> None:
    check_choice("input_layout", settings.layout, _AXES)
    check_sparse_mode(settings.window[0])
    if settings.softmax_layout not in ("", "TND"):
        raise not_built(f"softmax_layout {settings.softmax_layout!r}")
    if not 0 < settings.keep_prob <= 1:
        raise ArgumentError(f"keep_prob is {settings.keep_prob}; expected more than 0 and at most 1")
    if settings.layout != "TND" and any(map(listed, settings.ends)):
        raise not_built(f"actual_seq_qlen or actual_seq_kvlen in layout {settings.layout}")


def _check_covers(name: str, tensor: torch.Tensor | None, *scores: int) -> None:
    if tensor is None:
        return
    ends = zip(tensor.shape[::-1], scores[::-1], strict=False)
    if tensor.dim() > len(scores) or any(own not in (1, needed) for own, needed in ends):
        raise ArgumentError(f"{name} of shape {list(tensor.shape)} does not broadcast to the scores, {list(scores)}")


def planned(
    operands: Sequence[torch.Tensor], pse: torch.Tensor | None, sink: torch.Tensor | None, settings: Settings
) -> tuple[list[torch.Tensor], Plan]:
    """Checks a call. The operands come back as batch, heads, sequence, depth."""
    _check_settings(settings)
    query, key, value = operands
    packed, keep_prob, kept = settings.layout == "TND", settings.keep_prob, settings.dropout_mask
    if not query.is_floating_point() or not query.dtype == key.dtype == value.dtype:
        raise ArgumentError(f"query, key and value need one float dtype, not {query.dtype}, {key.dtype}, {value.dtype}")
    query, key, value = heads_first((query, key, value), settings.layout, settings.head_num)
    check_shape("sink", None if sink is None else sink.flatten(), settings.head_num)
    if pse is not None and (packed or pse.dim() != 4 or pse.shape[2] not in (1, query.shape[2])):
        raise not_built("pse in layout TND" if packed else f"a compressed pse, {tuple(pse.shape)},")

    spans, key_spans = [slice(0, query.shape[2])], [slice(0, key.shape[2])]
    if packed:
        spans = _sequences("actual_seq_qlen", settings.ends[0], query.shape[2])
        key_spans = _sequences("actual_seq_kvlen", settings.ends[1], key.shape[2])
        if len(spans) != len(key_spans):
            raise ArgumentError("actual_seq_qlen and actual_seq_kvlen must be of one length")
        key_spans[-1] = slice(0, 0)  # tokens after the last sequence see nothing
    hidden = settings.atten_mask if reads_mask(settings.window[0]) else None
    hidden = None if hidden is None else torch.atleast_2d(hidden)
    parts, scores = [], 0
    for rows, columns in zip(spans, key_spans, strict=True):
        queries, keys = rows.stop - rows.start, columns.stop - columns.start
        if queries and keys:
            corner = hidden[..., :queries, :keys] if packed and hidden is not None else hidden
            _check_covers("atten_mask", corner, *query.shape[:2], queries, keys)
            _check_covers("pse", pse, *query.shape[:2], queries, keys)
        band = None if settings.atten_mask is None else band_of(*settings.window, queries, keys)
        parts.append(Part(rows, columns, band, scores))
        scores += query.shape[0] * query.shape[1] * queries * keys
    if keep_prob < 1 and kept is None:
        kept = _npu_dropout_gen_mask(query, [scores], 1 - keep_prob, *settings.draw)
    elif kept is not None and (kept.dtype is not torch.uint8 or 8 * kept.numel() < scores):
        raise ArgumentError(f"dropout_mask must be uint8, with a bit for each of {scores} scores")
    kept = None if kept is None or keep_prob == 1 else kept.flatten()
    return [query, key, value], Plan(parts, hidden, settings.scale, kept, keep_prob, scores)


def in_layout(tensor: torch.Tensor, layout: str) -> torch.Tensor:
    """Undoes `heads_first`."""
    tensor = tensor.permute([_AXES[layout].index(axis) for axis in range(4)])
    return tensor.squeeze(0) if layout == "TND" else tensor.flatten(2) if "H" in layout else tensor


@operator()
def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    padding_mask: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: torch.Tensor | None = None,
    dropout_mask: torch.Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, int, int, int]:
    """softmax(scale * (query @ key.T + pse)) @ value, less the keys that `atten_mask` marks.

    Returns the output, each row's largest score and sum of weights, an empty tensor, and the dropout
    mask's seed, offset and size.
    """
    if padding_mask is not None or listed(prefix):
        raise not_built("prefix" if padding_mask is None else "padding_mask")
    if keep_prob < 1 and dropout_mask is None and not (seed or offset):
        seed, offset = next_draw(query.device)
    layout, window = input_layout.upper(), (sparse_mode, pre_tockens, next_tockens)
    ends, dropout = (actual_seq_qlen, actual_seq_kvlen), (keep_prob, (seed, offset), dropout_mask)
    settings = Settings(head_num, layout, atten_mask, scale, window, ends, softmax_layout, *dropout)
    (query, key, value), plan = planned((query, key, value), pse, sink, settings)
    if pse is None and flash.takes(query, key, value, sink, plan):
        output, *statistics = flash.attend(query, key, value, sink, plan, _AXES[layout])
    else:
        output, *statistics = formula.attend(query, key, value, pse, sink, plan)
    if layout == "TND" and softmax_layout:
        statistics = [in_layout(each, layout) for each in statistics]
    elif layout == "TND":  # Ascend's default keeps the shape but stores each sequence's rows head by head
        flat = [torch.cat([each[:, :, part.queries].flatten() for part in plan.parts]) for each in statistics]
        statistics = [each.view(query.shape[2], head_num, 1) for each in flat]
    peak, total = (each.detach().expand(*each.shape[:-1], _ROW_COPIES).contiguous() for each in statistics)
    output = in_layout(output, layout).contiguous()
    return output, peak, total, output.new_empty(0), seed, offset, plan.scores if keep_prob < 1 else 0


@operator(schema=None)
def npu_fusion_attention_v3(*arguments: Any, **keywords: Any) -> tuple[torch.Tensor, ...]:
    """The same, with tensors for the lengths, the seed and the offset."""
    output, peak, total, unused, seed, offset, _ = npu_fusion_attention(*arguments, **keywords)
    return output, peak, total, unused, torch.tensor([seed], device="cpu"), torch.tensor([offset], device="cpu")


def with_ropes(operand: torch.Tensor, rope: torch.Tensor | None, layout: str) -> torch.Tensor:
    """A second product that is added to the scores is the same as deeper queries and keys."""
    if rope is None:
        return operand
    if "H" in layout.upper():
        raise not_built(f"query_rope or key_rope in layout {layout}")
    if rope.shape[:-1] != operand.shape[:-1]:
        raise ArgumentError(f"a rope of shape {list(rope.shape)} does not fit its operand, {list(operand.shape)}")
    return torch.cat((operand, rope), -1)


def as_first_version(keywords: dict[str, Any], scale: float) -> dict[str, Any]:
    """The keywords of `_v2` under the first version's names."""
    pse_type = keywords.pop("pse_type", 1)
    if pse_type not in (0, 1):
        raise not_built(f"pse_type {pse_type}")
    if any(any(keywords.pop(name, None) or ()) for name in ("q_start_idx", "kv_start_idx")):
        raise not_built("q_start_idx or kv_start_idx")
    if pse_type == 0 and keywords.get("pse") is not None:  # which is added after the scaling
        keywords["pse"] = keywords["pse"].float() / scale
    return {name.replace("_tokens", "_tockens"): value for name, value in keywords.items()}


@operator(schema=None)
def npu_fusion_attention_v2(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    *,
    query_rope: torch.Tensor | None = None,
    key_rope: torch.Tensor | None = None,
    **keywords: Any,
) -> tuple[Any, ...]:
    """The same, with a second product of `query_rope` and `key_rope` added to the scores."""
    query, key = with_ropes(query, query_rope, input_layout), with_ropes(key, key_rope, input_layout)
    keywords = as_first_version(keywords, keywords.get("scale", 1))
    return npu_fusion_attention(query, key, value, head_num, input_layout, **keywords)
