"""One call of attention for serving, under whichever operator's names, checked and brought to the kernel."""

import dataclasses

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import Lengths, check_choice, check_indices, check_shape, listed, not_built
from lowland.ops.attention import kernel, layouts
from lowland.ops.attention.bands import UNLIMITED, band_of, check_sparse_mode, reads_mask
from lowland.ops.attention.layouts import Span, standard

_LAYOUTS = (
    "BSH BSND BNSD NSD TND NTD BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD TND_NTD NTD_TND"
).split()


@dataclasses.dataclass(kw_only=True)
class Call:
    layout: str  # of the inputs and, after any underscore, of the output
    heads: int
    kv_heads: int  # 0 for as many
    scale: float
    query_lengths: Lengths = None
    key_lengths: Lengths = None
    block_table: Tensor | None = None
    block_size: int = 0
    window: tuple[int, int, int] = (0, UNLIMITED, UNLIMITED)  # the sparse mode and its two edges
    mask: Tensor | None = None
    bias: Tensor | None = None
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    sink: Tensor | None = None
    wants_log_totals: bool = False
    may_decode: bool = True  # Ascend gives single queries to a kernel that knows no lengths of theirs, and no band

    def __post_init__(self) -> None:
        check_choice("input_layout", self.layout, _LAYOUTS)
        check_sparse_mode(self.window[0])
        if self.heads < 1 or self.kv_heads < 0:
            raise ArgumentError(f"there are {self.heads} heads of queries and {self.kv_heads} of keys")
        check_shape("learnable_sink", self.sink, self.heads)
        self._inputs, self._output = self.layout.split("_")[0], self.layout.split("_")[-1]
        self._is_packed = "T" in self._inputs

    def run(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the log of each softmax's denominator or else an empty tensor."""
        if not isinstance(key, Tensor) or not isinstance(value, Tensor):
            raise not_built("a list of keys or values")
        query, key, value = self._queries("query", query), self._keys("key", key), self._keys("value", value)
        sequences = self._sequences(query, key)
        is_padded = sum(each.queries for each in sequences) < query.shape[:2].numel()
        sizes = (*query.shape[:3], value.shape[3])
        out = layouts.allocate(query, sizes, self._output, query.dtype, 0 if is_padded else None)
        out_rows, totals, total_rows = standard("the output", out, self._output, self.heads), None, None
        if self.wants_log_totals or self.sink is not None:
            totals_layout = "TND" if self._is_packed else "BNSD"
            totals = layouts.allocate(query, (*sizes[:3], 1), totals_layout, torch.float32, -torch.inf)
            total_rows = standard("softmax_lse", totals, totals_layout, self.heads)
        operands = kernel.Operands(
            out_rows,
            total_rows,
            query,
            key,
            value,
            None if self.query_rope is None else self._queries("query_rope", self.query_rope),
            None if self.key_rope is None else self._keys("key_rope", self.key_rope),
            self._per_score("atten_mask", self.mask if reads_mask(self.window[0]) else None, sequences),
            self._per_score("pse_shift", self.bias, sequences),
        )
        kernel.attend(operands, sequences, self.block_table, self.scale)
        if self.sink is not None and total_rows is not None:
            with_sink = torch.logaddexp(total_rows, self.sink.float()[:, None])
            out_rows.mul_((total_rows - with_sink).exp().masked_fill(total_rows == -torch.inf, 0))
            total_rows.copy_(with_sink)
        return out, totals if totals is not None and self.wants_log_totals else out.new_empty(0, dtype=torch.float32)

    def _queries(self, name: str, tensor: Tensor) -> Tensor:
        return standard(name, tensor, self._inputs, self.heads)

    def _keys(self, name: str, tensor: Tensor) -> Tensor:
        heads = self.kv_heads or self.heads
        layout = self._inputs if self.block_table is None else layouts.cache_layout(tensor, self.block_size, heads)
        return standard(name, tensor, layout, heads)

    def _per_score(self, name: str, tensor: Tensor | None, sequences: list[kernel.Sequence]) -> Tensor | None:
        if tensor is None or not sequences:
            return None
        queries, keys = max(each.queries for each in sequences), max(each.keys for each in sequences)
        return layouts.per_score(name, tensor, len(sequences), self.heads, queries, keys)

    def _sequences(self, query: Tensor, key: Tensor) -> list[kernel.Sequence]:
        batch, tokens = query.shape[:2]
        is_decoding, lengths = self.may_decode and tokens == 1 and not self._is_packed, listed(self.query_lengths)
        if self._is_packed:
            query_spans = layouts.end_to_end("actual_seq_lengths", lengths, tokens)
        else:
            query_spans = layouts.each_own("actual_seq_lengths", [] if is_decoding else lengths, batch, tokens)
        key_spans = self._key_spans(key, len(query_spans))
        if len(key_spans) != len(query_spans):
            raise ArgumentError("actual_seq_lengths and actual_seq_lengths_kv must be of one length")
        mode, *edges = self.window
        if (mode == 0 and self.mask is None) or (is_decoding and self.query_rope is None and mode in (0, 2)):
            mode = 1
        sequences = []
        for (first_query, queries), (first_key, keys) in zip(query_spans, key_spans, strict=True):
            reach = queries + keys  # a wider band changes nothing, and could overflow
            before, after = (max(-reach, min(edge, reach)) for edge in band_of(mode, edges[0], edges[1], queries, keys))
            sequences.append(kernel.Sequence(first_query, queries, first_key, keys, before, after))
        return sequences

    def _key_spans(self, key: Tensor, count: int) -> list[Span]:
        name, lengths, room = "actual_seq_lengths_kv", listed(self.key_lengths), key.shape[1]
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
