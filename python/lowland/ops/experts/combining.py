"""Summing the experts' results back into their tokens."""

from collections.abc import Sequence

from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import (
    check_axes,
    check_choice,
    check_floats,
    check_indices,
    check_range,
    check_shape,
    not_built,
)
from lowland.ops.declaration import operator
from lowland.ops.experts.routing import rows_or_zeros
from lowland.ops.experts.weighted_sums import weighted_sum


@operator()
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Token t is the sum over k of `probs[t, k]` times row `sorted_indices[t * K + k]`. A dropped row adds nothing."""
    check_indices("sorted_indices", sorted_indices, 1)
    if padded_mode:
        raise not_built("padded_mode")
    if permuted_tokens.dim() != 2 or (probs is not None and (probs.dim(), probs.numel()) != (2, len(sorted_indices))):
        raise ArgumentError("permuted_tokens must be a matrix, and probs one with a value for each index")
    # `npu_moe_token_permute` numbers the rows that `num_out_tokens` drops after those that it keeps.
    check_range("sorted_indices", sorted_indices, -1, max(len(permuted_tokens), len(sorted_indices)))
    index = sorted_indices.masked_fill(sorted_indices >= len(permuted_tokens), -1)
    if probs is None:
        return rows_or_zeros(permuted_tokens, index)
    return weighted_sum(permuted_tokens, index.view(probs.shape), probs, permuted_tokens.dtype)


@operator()
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Tensor:
    """The same, with each expert's `bias` added to its rows and the skips to the sum.

    The map holds all the first choices and then the second, or from `drop_pad_mode` 2 on each token's together.
    """
    row_map, experts, mode = expanded_src_to_dst_row, export_for_source_row, drop_pad_mode or 0
    check_floats(expanded_permuted_rows=expanded_permuted_rows)
    check_axes("expanded_permuted_rows", expanded_permuted_rows, 2, 3)
    check_indices("expanded_src_to_dst_row", row_map, 1)
    check_choice("drop_pad_mode", mode, range(4))
    rows = expanded_permuted_rows.flatten(0, -2)
    check_range("expanded_src_to_dst_row", row_map, -1, len(rows))
    if scales is None:
        choices = max(k or 1, 1)
        scales = rows.new_ones(len(row_map) // choices, choices)
    if scales.dim() != 2 or scales.numel() != len(row_map) or k not in (None, 1, scales.shape[1]):
        raise ArgumentError(f"scales of shape {list(scales.shape)}, or k {k}, do not fit a map of {len(row_map)} rows")
    total = weighted_sum(rows, row_map.view(scales.shape) if mode >= 2 else row_map.view(scales.T.shape).T, scales)
    if bias is not None:
        if experts is None:
            raise ArgumentError("bias needs export_for_source_row")
        check_shape("bias", bias, *bias.shape[:1], rows.shape[1])
        check_indices("export_for_source_row", experts)
        check_shape("export_for_source_row", experts, *scales.shape)
        check_range("export_for_source_row", experts, 0, len(bias))
        total = total + weighted_sum(bias, experts, scales)
    for name, skip in (("skip1", skip1), ("skip2", skip2)):
        check_shape(name, skip, *total.shape)
        total = total if skip is None else total + skip
    return total.to(rows.dtype)
