"""Task groups, their updates and external events, and torch_npu's operators in graphs."""

import pytest
import torch
import torch_npu
from torch.utils._pytree import tree_map_only


class Attention:
    """Two sequences over a paged cache, as a server decodes them."""

    def __init__(self):
        torch.manual_seed(0)
        self.query, self.out = torch.randn(2, 4, 16).npu(), torch.zeros(2, 4, 16).npu()
        self.cache, self.table = torch.randn(2, 6, 8, 32).npu(), torch.tensor([[4, 1, -1], [0, 5, 2]]).int().npu()
        self.keywords = {"input_layout": "TND", "num_heads": 4, "num_key_value_heads": 2, "block_size": 8}
        self.keywords |= {"block_table": self.table, "actual_seq_lengths": [1, 2]}

    def __call__(self, query, lengths, **keywords):
        function = torch_npu.npu_fused_infer_attention_score
        function = function.out if keywords else function
        return function(query, *self.cache, actual_seq_lengths_kv=lengths, **self.keywords, **keywords)[0]


@pytest.mark.parametrize("replays_first", [False, True])
def test_a_replay_waits_for_its_tasks_to_be_updated(captured, replays_first):
    attend, side, tasks = Attention(), torch.npu.Stream(), []

    def layers(x):
        for _ in range(3):
            event, query, out = (
                torch.npu.ExternalEvent(),
                x.tanh(),
                [torch.empty_like(x), torch.empty_like(x[0, 0, :1])],
            )
            event.wait()
            event.reset()
            torch.npu.graph_task_group_begin(torch.npu.current_stream())
            x = attend(query, [1, 1], out=out) * 1
            group = torch.npu.graph_task_group_end(torch.npu.current_stream())
            tasks.append((group, event, *tree_map_only(torch.Tensor, torch_npu._C._weak_ref_tensor, (query, out, x))))
        return x

    def update(lengths):
        with torch.npu.stream(side):
            for group, event, query, out, result in tasks:
                torch.npu.graph_task_update_begin(side, group)
                result.copy_(attend(query, lengths, out=out))
                torch.npu.graph_task_update_end(side)
                event.record(side)

    attend(attend.query, [1, 1])
    graph, result = captured(lambda: layers(attend.query))
    for lengths in ([3, 20], [16, 1], [9, 24]):
        expected = attend.query.copy_(torch.randn(2, 4, 16))
        for _ in range(3):
            expected = attend(expected.tanh(), lengths)
        if replays_first:
            graph.replay()
            for early in (result.cpu, lambda: result + 1, torch.npu.synchronize, torch.npu.Event().record):
                with pytest.raises(RuntimeError, match="waits for an ExternalEvent"):
                    early()
        update(lengths)
        if not replays_first:
            graph.replay()
        torch.testing.assert_close(result, expected)
    graph.replay()
    graph.reset()
    torch.npu.synchronize()


@pytest.mark.parametrize("has_out", [False, True])
def test_update_changes_the_lengths_of_attention(captured, has_out):
    attend = Attention()
    keywords = {"out": [attend.out, attend.out.new_empty(1)]} if has_out else {}
    attend(attend.query, [1, 1])
    graph, result = captured(lambda: attend(attend.query, [1, 1], **keywords) * 2, auto_dispatch_capture=True)
    for lengths in ([3, 20], [16, 1]):
        graph.replay()
        graph.update([{"actual_seq_lengths_kv": lengths}])
        torch.testing.assert_close(result, attend(attend.query, lengths) * 2)
    with pytest.raises(RuntimeError, match="1 operators to update, not 2"):
        graph.update([{}, {}])


def test_a_replay_checks_the_indices_that_it_finds(captured):
    attend = Attention()
    graph, _ = captured(lambda: attend(attend.query, [16, 24]))
    graph.replay()
    attend.table[1, 2] = 6
    with pytest.raises(ValueError, match="block_table holds 6"):
        graph.replay()


def test_an_operator_that_reads_its_lengths_reads_them_in_each_replay(captured):
    attend, lengths = Attention(), torch.tensor([1, 1]).int().npu()
    caches = attend.cache.view(2, 6, 8, 2, 16)
    graph, _ = captured(
        lambda: torch_npu._npu_paged_attention(attend.query, *caches, 2, 4, 1.0, attend.table, lengths, attend.out)
    )
    lengths.copy_(torch.tensor([11, 19]))
    graph.replay()
    torch.testing.assert_close(attend.out, attend(attend.query, [11, 19]))


def test_an_event_holds_a_stream_outside_graphs_too():
    event, x = torch.npu.ExternalEvent(), torch.ones(1).npu()
    event.wait()
    with pytest.raises(RuntimeError, match="waits for an ExternalEvent"):
        x += 1
    event.record(torch.npu.Stream())
    assert (x + 1).item() == 2


def test_calls_that_differ_in_any_argument_do_not_share_a_launch():
    attend = Attention()
    changes = [{}, {}, {"scale": 0.25}, {"block_table": attend.table.flip(0)[:, :2]}, {"actual_seq_lengths": [1, 1]}]
    for change in changes * 2:
        attend.keywords |= change
        for query in (attend.query, attend.query.mT.contiguous().mT, attend.out.copy_(attend.query)):
            lengths, expected = [7, 9], attend(attend.query, [7, 9])
            attend.out.copy_(attend.query)
            torch.testing.assert_close(attend(query, lengths, out=[attend.out, attend.out]), expected)
