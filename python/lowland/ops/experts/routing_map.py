"""Sorting tokens by a map that is true where a token goes to an expert, as Megatron's routers give it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_indices, check_range, check_shape
from lowland.ops.declaration import operator
from lowland.ops.experts.combining import npu_moe_token_unpermute


def _chosen_first(routing_map: Tensor) -> Tensor:
    return (routing_map == 0).to(torch.uint8).argsort(stable=True)


def _places(routing_map: Tensor, rows: int, is_padded: bool) -> Tensor:
    """Where each row is in the map, once that is transposed and flattened."""
    tokens, experts = routing_map.shape
    if not is_padded:
        check_range("the number of true entries in routing_map", routing_map.count_nonzero(), rows, rows + 1)
        return _chosen_first(routing_map.T.flatten())[:rows]
    if not experts or not 0 <= rows // experts <= tokens:
        raise ArgumentError(f"{rows} rows do not fit {experts} experts with at most {tokens} tokens each")
    firsts = tokens * torch.arange(experts, device=routing_map.device)[:, None]
    return (firsts + _chosen_first(routing_map.T)[:, : rows // experts]).flatten()


@operator(schema={"return": "(Tensor, Tensor, Tensor)"})
def npu_moe_token_permute_with_routing_map(
    tokens: Tensor,
    routing_map: Tensor,
    *,
    probs: Tensor | None = None,
    num_out_tokens: int | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The tokens in their experts' order, their `probs`, and the rows of each token in turn.

    With `drop_and_pad` every expert gets the same number of rows, and the last result is the token of each row.
    """
    check_axes("tokens", tokens, 2)
    check_axes("routing_map", routing_map, 2)
    check_shape("routing_map", routing_map, tokens.shape[0], routing_map.shape[1])
    check_shape("probs", probs, *routing_map.shape)
    rows = int(routing_map.count_nonzero()) if num_out_tokens is None else num_out_tokens
    places = _places(routing_map, rows, drop_and_pad)
    sources = places % max(tokens.shape[0], 1)
    indices = sources if drop_and_pad else sources.argsort(stable=True)
    return tokens.index_select(0, sources), None if probs is None else probs.T.flatten()[places], indices.int()


@operator()
def npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> Tensor:
    """Each token's rows, weighted by `probs` and summed. Without `drop_and_pad`, all tokens have as many rows."""
    check_floats(permuted_tokens=permuted_tokens)
    check_indices("sorted_indices", sorted_indices, 1)
    if len(restore_shape) != 2:
        raise ArgumentError(f"restore_shape is {list(restore_shape)}; expected the tokens and their width")
    (tokens, width), rows = restore_shape, sorted_indices.shape[0]
    check_shape("permuted_tokens", permuted_tokens, rows, width)
    if probs is not None:
        check_axes("probs", probs, 2)
        check_shape("probs", probs, tokens, probs.shape[1])
    if drop_and_pad:
        check_range("sorted_indices", sorted_indices, 0, tokens)
        weighted = permuted_tokens.float()
        if probs is not None:
            if not probs.shape[1] or rows % probs.shape[1]:
                raise ArgumentError(f"{rows} rows do not divide among {probs.shape[1]} experts")
            weighted = weighted * probs.T.gather(1, sorted_indices.reshape(probs.shape[1], -1).long()).reshape(-1, 1)
        return weighted.new_zeros(tokens, width).index_add(0, sorted_indices, weighted).to(permuted_tokens.dtype)
    choices = rows // max(tokens, 1)
    if rows != tokens * choices or (probs is not None and routing_map is None):
        raise ArgumentError(f"{rows} rows must divide among {tokens} tokens, and probs needs routing_map")
    shares = permuted_tokens.new_ones(tokens, choices)
    if probs is not None and routing_map is not None:
        check_shape("routing_map", routing_map, *probs.shape)
        check_range("a token's number of experts", routing_map.count_nonzero(1), choices, choices + 1)
        shares = probs.gather(1, _chosen_first(routing_map)[:, :choices])
    return npu_moe_token_unpermute(permuted_tokens, sorted_indices, shares)
