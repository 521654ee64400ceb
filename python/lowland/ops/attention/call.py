"""One call of attention for serving, under whichever operator's names, checked and brought to the kernel."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import Lengths, check_choice, check_indices, check_shape, listed, not_built, with_dense_rows
from lowland.ops.attention import kernel, layouts
from lowland.ops.attention.bands import UNLIMITED, band_of, check_sparse_mode, reads_mask
from lowland.ops.attention.layouts import Span, standard

_LAYOUTS = (
    "BSH BSND BNSD NSD TND NTD BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD TND_NTD NTD_TND"
).split()


class _Plan(NamedTuple):
    launch: kernel.Plan
    shape: torch.Size
    is_padded: bool
    totals_shape: torch.Size | None


# The layers of a model make the same call with other tensors, so all but the first find it checked and planned.
_plans: dict[tuple[Any, ...], _Plan] = {}
_MOST_PLANS = 16


def _readable(tensor: Tensor | None) -> Any:
    return tensor if tensor is None or not tensor.dim() else with_dense_rows(tensor.resolve_neg())


def _can_hold(target: Tensor, shape: torch.Size, inputs: Sequence[Tensor | None]) -> bool:
    fits = target.is_contiguous() and target.numel() == shape.numel() and not target.is_neg()
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    return fits and not any(each is not None and is_alias(target, each) for each in inputs)


@dataclasses.dataclass(kw_only=True, slots=True)
class Call:
    """Its fields have the names of npu_fused_infer_attention_score's keywords."""

    input_layout: str = "BSH"  # of the inputs and, after any underscore, of the output
    num_heads: int = 1
    num_key_value_heads: int = 0  # 0 for as many
    scale: float = 1.0
    actual_seq_lengths: Lengths = None
    actual_seq_lengths_kv: Lengths = None
    block_table: Tensor | None = None
    block_size: int = 0
    sparse_mode: int = 0
    pre_tokens: int = UNLIMITED
    next_tokens: int = UNLIMITED
    atten_mask: Tensor | None = None
    pse_shift: Tensor | None = None
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    learnable_sink: Tensor | None = None
    softmax_lse_flag: bool = False
    may_decode: bool = True  # Ascend gives single queries to a kernel that knows no lengths of theirs, and no band
    whole_launch: kernel.Plan | None = None  # after `run`, if one launch on the tensors as they were given did it all

    def run(
        self, query: Tensor, key: Tensor, value: Tensor, target: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The output, which is `target` if that can hold it, and if asked the log of each softmax's denominator."""
        if not isinstance(key, Tensor) or not isinstance(value, Tensor):
            raise not_built("a list of keys or values")
        mask, sink = self.atten_mask if reads_mask(self.sparse_mode) else None, self.learnable_sink
        given = query, key, value, self.query_rope, self.key_rope, mask, self.pse_shift
        inputs = tuple(map(_readable, given))
        plan = self._planned(inputs) if query.is_meta else self._recalled(inputs)
        is_direct = target is not None and target.dtype is query.dtype and _can_hold(target, plan.shape, inputs)
        out = target if target is not None and is_direct else query.new_empty(plan.shape)
        if plan.is_padded:
            out.zero_()
        totals = query.new_full(plan.totals_shape, -torch.inf, dtype=torch.float32) if plan.totals_shape else None
        plan.launch.attend((out, totals, *inputs), self.block_table, self.scale)
        if is_direct and not plan.is_padded and totals is None and all(map(operator.is_, inputs, given)):
            self.whole_launch = plan.launch
        if sink is not None and totals is not None:
            out_rows, total_rows = self._results(out.view(plan.shape), totals)
            with_sink = torch.logaddexp(total_rows, sink.float()[:, None])
            out_rows.mul_((total_rows - with_sink).exp().masked_fill(total_rows == -torch.inf, 0))
            total_rows.copy_(with_sink)
        return out, totals if self.softmax_lse_flag else None

    def _recalled(self, inputs: tuple[Any, ...]) -> _Plan:
        tensors = *inputs, self.block_table, self.learnable_sink
        signature = (
            *[each is not None and (each.shape, each.stride(), each.dtype) for each in tensors],
            *(tuple(listed(self.actual_seq_lengths)), tuple(listed(self.actual_seq_lengths_kv)), inputs[0].device),
            *(self.input_layout, self.num_heads, self.num_key_value_heads, self.block_size, self.may_decode),
            *(self.sparse_mode, self.pre_tokens, self.next_tokens, self.softmax_lse_flag),
        )
        if (plan := _plans.get(signature)) is None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            plan = _plans[signature] = self._planned(inputs)
        return plan

    def _planned(self, inputs: tuple[Any, ...]) -> _Plan:
        check_choice("input_layout", self.input_layout, _LAYOUTS)
        check_sparse_mode(self.sparse_mode)
        if self.num_heads < 1 or self.num_key_value_heads < 0:
            raise ArgumentError(f"there are {self.num_heads} heads of queries and {self.num_key_value_heads} of keys")
        check_shape("learnable_sink", self.learnable_sink, self.num_heads)
        query, key, value, query_rope, key_rope, mask, bias = inputs
        query, key, value = self._queries("query", query), self._keys("key", key), self._keys("value", value)
        sequences = self._sequences(query, key)
        out, totals = layouts.described((*query.shape[:3], value.shape[3]), self._output), None
        if self.softmax_lse_flag or self.learnable_sink is not None:
            totals = layouts.described((*query.shape[:3], 1), self._totals)
        operands = kernel.Operands(
            *self._results(out, totals),
            query,
            key,
            value,
            None if query_rope is None else self._queries("query_rope", query_rope),
            None if key_rope is None else self._keys("key_rope", key_rope),
            self._per_score("atten_mask", mask, sequences),
            self._per_score("pse_shift", bias, sequences),
        )
        launch = kernel.Plan(operands, sequences, self.block_table is not None)
        is_padded = sum(each.queries for each in sequences) < query.shape[:2].numel()
        return _Plan(launch, out.shape, is_padded, None if totals is None else totals.shape)

    @property
    def _inputs(self) -> str:
        return self.input_layout.split("_")[0]

    @property
    def _output(self) -> str:
        return self.input_layout.split("_")[-1]

    @property
    def _is_packed(self) -> bool:
        return "T" in self._inputs

    @property
    def _totals(self) -> str:
        return "TND" if self._is_packed else "BNSD"

    def _results(self, out: Tensor, totals: Tensor | None) -> tuple[Tensor, Any]:
        out = standard("the output", out, self._output, self.num_heads)
        return out, None if totals is None else standard("softmax_lse", totals, self._totals, self.num_heads)

    def _queries(self, name: str, tensor: Tensor) -> Tensor:
        return standard(name, tensor, self._inputs, self.num_heads)

    def _keys(self, name: str, tensor: Tensor) -> Tensor:
        heads = self.num_key_value_heads or self.num_heads
        layout = self._inputs if self.block_table is None else layouts.cache_layout(tensor, self.block_size, heads)
        return standard(name, tensor, layout, heads)

    def _per_score(self, name: str, tensor: Tensor | None, sequences: list[kernel.Sequence]) -> Tensor | None:
        if tensor is None or not sequences:
            return None
        queries, keys = max(each.queries for each in sequences), max(each.keys for each in sequences)
        return layouts.per_score(name, tensor, len(sequences), self.num_heads, queries, keys)

    def _sequences(self, query: Tensor, key: Tensor) -> list[kernel.Sequence]:
        batch, tokens = query.shape[:2]
        is_decoding, lengths = self.may_decode and tokens == 1 and not self._is_packed, listed(self.actual_seq_lengths)
        if self._is_packed:
            query_spans = layouts.end_to_end("actual_seq_lengths", lengths, tokens)
        else:
            query_spans = layouts.each_own("actual_seq_lengths", [] if is_decoding else lengths, batch, tokens)
        key_spans = self._key_spans(key, len(query_spans))
        if len(key_spans) != len(query_spans):
            raise ArgumentError("actual_seq_lengths and actual_seq_lengths_kv must be of one length")
        mode, edges = self.sparse_mode, (self.pre_tokens, self.next_tokens)
        if (mode == 0 and self.atten_mask is None) or (is_decoding and self.query_rope is None and mode in (0, 2)):
            mode = 1
        sequences = []
        for (first_query, queries), (first_key, keys) in zip(query_spans, key_spans, strict=True):
            reach = queries + keys  # a wider band changes nothing, and could overflow
            before, after = (max(-reach, min(edge, reach)) for edge in band_of(mode, *edges, queries, keys))
            sequences.append(kernel.Sequence(first_query, queries, first_key, keys, before, after))
        return sequences

    def _key_spans(self, key: Tensor, count: int) -> list[Span]:
        name, lengths, room = "actual_seq_lengths_kv", listed(self.actual_seq_lengths_kv), key.shape[1]
        if self.block_table is None:
            return (
                layouts.end_to_end(name, lengths, room)
                if self._is_packed
                else layouts.each_own(name, lengths, count, room)
            )
        check_indices("block_table", self.block_table, 2)
        if not lengths or len(self.block_table) < count or self.block_size not in (0, room):
            raise ArgumentError(
                f"block_table needs a row for each sequence, {name}, and the cache's block_size, {room}"
            )
        return layouts.each_own(name, lengths, count, self.block_table.shape[1] * room)
