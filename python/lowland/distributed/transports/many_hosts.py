"""A group that spans hosts: shared memory inside each, Gloo between them, and the C library's arithmetic throughout.

What every rank of a host needs crosses the network once, between the hosts' first ranks, their leaders.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from lowland._core import collective as core
from lowland.device.tensors import dtype_name
from lowland.distributed.arithmetic import DTYPES, Quantised, Reduction, narrow, reduce_tensors, sum_quantised, widen
from lowland.distributed.transports.agreement import Claims, describe, lengths
from lowland.distributed.transports.background import BackgroundRequest, OrderedThreads
from lowland.distributed.transports.interface import Request
from lowland.distributed.transports.network import COLLECTIVE_TAG, FIRST_MESSAGE_TAG, GRACE_SECONDS, Network, Transfer
from lowland.distributed.transports.one_host import OneHost
from lowland.errors import ArgumentError

# Reductions go in rounds of this many elements, so that scratch memory does not grow with the message.
_ROUND = 1 << 20
_ONE_EXCHANGE_ELEMENTS = 8192
_LAST_TAG = 2**31 - 1 - FIRST_MESSAGE_TAG

_Messages = Sequence[tuple[int, Tensor]]


class ManyHosts:
    def __init__(self, local: OneHost, network: Network, hosts: list[list[int]]) -> None:
        self.rank, self.labels = network.rank, network.labels
        self._local, self._network, self._hosts = local, network, hosts
        self._size = len(self.labels)
        self._host = next(index for index, host in enumerate(hosts) if self.rank in host)
        self._neighbours = hosts[self._host]
        self._strangers = [rank for rank in range(self._size) if rank not in self._neighbours]
        self._other_leaders = [(index, host[0]) for index, host in enumerate(hosts) if index != self._host]
        by_host = list(itertools.chain(*hosts))
        self._claims = Claims(self.labels, [by_host.index(rank) for rank in range(self._size)])
        self._claims_by_host = [rows.view(-1) for rows in self._claims.rows.split([len(host) for host in hosts])]
        self._activity = ""
        self._message_threads = OrderedThreads()

    def barrier(self) -> None:
        self._agree("barrier()")

    def all_reduce(self, values: Tensor, reduction: Reduction) -> None:
        self._agree(describe("all_reduce", values, reduction))
        self._reduce_everywhere(values, reduction)

    def reduce(self, values: Tensor, reduction: Reduction, root: int) -> None:
        self._agree(describe("reduce", values, reduction, f"root {self.labels[root]}"))
        for piece in values.split(_ROUND):
            self._reduce_everywhere(piece if self.rank == root else piece.clone(), reduction)

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], reduction: Reduction) -> None:
        self._agree(
            describe("reduce_scatter", output, reduction, counted=False),
            lengths(inputs),
            output.numel(),
            reduction.factor,
        )
        self._reduce_own_part(output, inputs, reduction)

    def broadcast(self, values: Tensor, root: int) -> None:
        self._agree(describe("broadcast", values, f"root {self.labels[root]}"))
        if root in self._neighbours:
            self._local.broadcast(values, self._neighbours.index(root))
        self._spread([[values] if root in host else [] for host in self._hosts])

    def all_gather(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        self._agree(describe("all_gather", source, counted=False), source.numel(), lengths(outputs))
        self._gather_everywhere(outputs, source)

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._checked_exchange(outputs, inputs, "all_to_all")

    def gather(self, outputs: Sequence[Tensor], source: Tensor, root: int) -> None:
        nothing = [source[:0]] * self._size
        inputs = [*nothing[:root], source, *nothing[root + 1 :]]
        self._checked_exchange(outputs or nothing, inputs, "gather", f"root {self.labels[root]}")

    def scatter(self, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
        nothing = [output[:0]] * self._size
        outputs = [*nothing[:root], output, *nothing[root + 1 :]]
        self._checked_exchange(outputs, inputs or nothing, "scatter", f"root {self.labels[root]}")

    def quant_sum(self, output: Tensor, source: Quantised, scatter: bool) -> None:
        self._agree(source.describe_sum(output.dtype, scatter))
        block = source.block
        edges = [source.scales.numel() * rank // self._size for rank in range(self._size + 1)]
        parts = [source.blocks(start, stop) for start, stop in itertools.pairwise(edges)]
        results = output.tensor_split([edge * block for edge in edges[1:-1]])
        own_result = output if scatter else results[self.rank]
        step = max(1, _ROUND // block // self._size)
        for first in range(0, parts[-1].scales.numel(), step):
            offers = [part.blocks(first, first + step) for part in parts]
            terms = [source.empty(offers[self.rank].scales.numel()) for _ in parts]
            self._exchange([term.codes for term in terms], [offer.codes for offer in offers])
            self._exchange([term.scales for term in terms], [offer.scales for offer in offers])
            sum_quantised(own_result[first * block : (first + step) * block], terms)
        if not scatter:
            self._gather_everywhere(results, own_result)

    def start_message(self, is_send: bool, values: Tensor, peer: int, tag: int) -> Request:
        if peer in self._neighbours:
            return self._local.start_message(is_send, values, self._neighbours.index(peer), tag)
        if not 0 <= tag <= _LAST_TAG:
            raise ArgumentError(f"tag is {tag}; between hosts it must be 0 to {_LAST_TAG}")
        request = BackgroundRequest(
            lambda: self._pass_message(is_send, values, peer, FIRST_MESSAGE_TAG + tag), self._interrupted
        )
        self._message_threads.submit((is_send, peer, tag), request)
        return request

    def set_timeout(self, seconds: float) -> None:
        self._network.timeout = seconds
        self._local.set_timeout(seconds)

    def abort(self, reason: str) -> None:
        self._local.abort(reason)

    def close(self) -> None:
        self._network.close()
        self._local.close()
        self._message_threads.join(GRACE_SECONDS)

    def _interrupted(self) -> None:
        self.abort(f"rank {self.labels[self.rank]} was interrupted")

    def _pass_message(self, is_send: bool, values: Tensor, peer: int, tag: int) -> None:
        """An envelope goes first, because Gloo aborts the process if a message is longer than its buffer."""
        network, activity = self._network, "send" if is_send else "recv"
        count, dtypes = values.numel(), list(DTYPES)
        envelope = torch.tensor([count, dtypes.index(values.dtype)], device="cpu")
        network.finish([network.start(is_send, envelope, peer, tag)], activity)
        sent_count, sent_dtype = int(envelope[0]), dtypes[int(envelope[1])]
        if (sent_count, sent_dtype) != (count, values.dtype):
            raise network.fail(
                f"ranks disagree: rank {self.labels[peer]} sent {sent_count} x {dtype_name(sent_dtype)} to "
                f"rank {self.labels[self.rank]}, which expected {count} x {dtype_name(values.dtype)}"
            )
        if count:
            network.finish([network.start(is_send, values, peer, tag)], activity)

    def _agree(self, call: str, sends: list[int] | int = 0, expects: list[int] | int = 0, factor: float = 1.0) -> None:
        self._activity = call.partition("(")[0]
        row = self._claims.fill(self.rank, call, sends, expects, factor)
        self._local.all_gather(self._claims_by_host[self._host].chunk(len(self._neighbours)), row)
        self._spread([[rows] for rows in self._claims_by_host])
        self._claims.check()

    def _start(self, receives: _Messages, sends: _Messages) -> list[Transfer]:
        both = [(False, receives), (True, sends)]
        return [
            self._network.start(is_send, values, peer, COLLECTIVE_TAG)
            for is_send, messages in both
            for peer, values in messages
            if values.numel()
        ]

    def _trade(self, receives: _Messages, sends: _Messages) -> None:
        self._network.finish(self._start(receives, sends), self._activity)

    def _from_leader(self, tensors: Sequence[Tensor]) -> None:
        # A late leader is most likely waiting for another host, and is the one that can say for which.
        self._local.set_timeout(self._network.timeout + 2 * GRACE_SECONDS)
        try:
            for tensor in tensors:
                self._local.broadcast(tensor, 0)
        finally:
            self._local.set_timeout(self._network.timeout)

    def _spread(self, by_host: Sequence[Sequence[Tensor]]) -> None:
        """Each host has filled its own tensors; fill the others'."""
        receives = [(leader, tensor) for index, leader in self._other_leaders for tensor in by_host[index]]
        if self._local.rank == 0:
            self._trade(
                receives, [(leader, tensor) for _, leader in self._other_leaders for tensor in by_host[self._host]]
            )
        self._from_leader([tensor for _, tensor in receives])

    def _gather_everywhere(self, outputs: Sequence[Tensor], source: Tensor) -> None:
        by_host = [[outputs[rank] for rank in host] for host in self._hosts]
        self._local.all_gather(by_host[self._host], source)
        self._spread(by_host)

    def _exchange(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        transfers = self._start(
            [(rank, outputs[rank]) for rank in self._strangers], [(rank, inputs[rank]) for rank in self._strangers]
        )
        try:
            self._local.all_to_all(
                [outputs[rank] for rank in self._neighbours], [inputs[rank] for rank in self._neighbours]
            )
        finally:
            self._network.finish(transfers, self._activity)

    def _checked_exchange(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], name: str, *details: str) -> None:
        self._agree(describe(name, inputs[0], *details, counted=False), lengths(inputs), lengths(outputs))
        self._exchange(outputs, inputs)

    def _reduce_own_part(self, output: Tensor, inputs: Sequence[Tensor], reduction: Reduction) -> None:
        step, factors = max(1, _ROUND // self._size), self._claims.column("factor").tolist()
        for first in range(0, max(lengths(inputs)), step):
            result = output[first : first + step]
            terms = [torch.empty_like(result) for _ in inputs]
            self._exchange(terms, [part[first : first + step] for part in inputs])
            reduce_tensors(result, terms, reduction, factors)

    def _reduce_everywhere(self, values: Tensor, reduction: Reduction) -> None:
        if reduction.code == core.REDUCE_AVG and not values.is_floating_point():  # a host's sum might not fit
            parts = values.tensor_split(self._size)
            self._reduce_own_part(parts[self.rank], parts, reduction)
            self._gather_everywhere(parts, parts[self.rank])
            return
        for piece in values.split(_ROUND):
            wide, how = widen(piece, reduction)
            self._local.reduce(wide, how, 0)
            if self._local.rank == 0:
                self._reduce_among_leaders(wide, how)
                narrow(piece, wide, reduction, self._size)
            self._from_leader([piece])

    def _reduce_among_leaders(self, values: Tensor, reduction: Reduction) -> None:
        hosts, others = len(self._hosts), self._other_leaders
        whole = hosts == 2 or values.numel() <= _ONE_EXCHANGE_ELEMENTS
        parts = [values] * hosts if whole else values.tensor_split(hosts)
        own = parts[self._host]
        terms = [own if index == self._host else torch.empty_like(own) for index in range(hosts)]
        self._trade(
            [(leader, terms[index]) for index, leader in others], [(leader, parts[index]) for index, leader in others]
        )
        reduce_tensors(own, terms, reduction)
        if not whole:
            self._trade([(leader, parts[index]) for index, leader in others], [(leader, own) for _, leader in others])
