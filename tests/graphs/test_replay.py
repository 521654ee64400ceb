"""A replay gives what running the same code again would give."""

import copy
import json
import os
import random
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
import torch_npu
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint

from lowland.device import backend


@triton.jit
def add_scaled(out, x, y, scale, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) + scale * tl.load(y + at, at < count), at < count)


def launched(x, y):
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    add_scaled[(triton.cdiv(x.numel(), 32),)](out, x.contiguous(), y.contiguous(), 0.5, x.numel(), 32)
    return out


def into_new_tensor(x, y):
    return torch.add(x, y, out=x.new_empty(0))


def grown(x, y):
    return x.clone().resize_(9, 8)[:8]


STEPS = [
    launched,
    into_new_tensor,
    grown,
    lambda x, y: x @ y.T / 8,
    lambda x, y: x.T + 2,
    lambda x, y: x.clone().mul_(y),
    lambda x, y: torch.cat([x[:3], y[3:]]),
    lambda x, y: x.softmax(0),
    lambda x, y: x.sort(1).values,
    lambda x, y: x.gather(1, y.argsort(1)),
    lambda x, y: y[x.argmax(1)],
    lambda x, y: torch.where(x > 0, x, y),
    lambda x, y: x.half().float(),
    lambda x, y: F.layer_norm(x, [8], y[0], y[1]),
    lambda x, y: F.scaled_dot_product_attention(x[None, None], y[None, None], y[None, None])[0, 0],
    lambda x, y: F.dropout(x, 0.5) + torch.rand_like(y),
    lambda x, y: torch.zeros_like(x).index_add_(0, torch.arange(8, device=x.device).flip(0), y),
    lambda x, y: x + torch.tensor([1.0, 2, 3, 4, 5, 6, 7, 8], device=x.device),
    lambda x, y: torch.cat(x.unsafe_chunk(2, 1)[::-1], 1),
    lambda x, y: torch._foreach_add([x, y], [y, y])[0],
    lambda x, y: torch_npu.npu_add_rms_norm(x, y, y[0])[0],
    lambda x, y: torch_npu.npu_swiglu(torch.cat([x, y], 1)),
]


def random_program(seed, state, inputs):
    """Drops most of its values early, so that their memory is used again."""
    chooser, values = random.Random(seed), [state, *inputs]
    for _ in range(25):
        values.append(chooser.choice(STEPS)(chooser.choice(values), chooser.choice(values)).tanh())
        if len(values) > 4:
            values.pop(chooser.randrange(3, len(values) - 1))
    state.add_(values[-1])
    return values[3:]


def test_random_programs_that_share_a_pool(captured):
    pool, inputs = torch.npu.graph_pool_handle(), [torch.zeros(8, 8, device="npu") for _ in range(2)]
    for step in STEPS:
        step(*inputs)
    states = [torch.zeros(8, 8, device="npu") for _ in range(12)]
    graphs = [captured(lambda: random_program(seed, states[seed], inputs), pool=pool) for seed in range(12)]  # noqa: B023
    assert not torch.stack(states).any(), "a capture runs nothing"
    for turn in range(3):
        for seed, (graph, results) in enumerate(graphs):
            for each in inputs:
                each.copy_(torch.randn(8, 8))
            state = states[seed].clone()
            torch.npu.manual_seed(turn)
            expected, position = random_program(seed, state, inputs), torch.npu.get_rng_state()
            torch.npu.manual_seed(turn)
            graph.replay()
            torch.testing.assert_close([states[seed], *results], [state, *expected], msg=f"seed {seed}")
            assert torch.npu.get_rng_state().equal(position)


@pytest.mark.skipif(backend() != "cpu", reason="CUDA graphs are started from Python")
def test_a_replay_runs_no_python(captured):
    x, calls = torch.randn(8, 8, device="npu"), []
    graph, _ = captured(lambda: [step(x, x) for step in STEPS])
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    graph.replay()
    sys.setprofile(None)
    assert calls == ["replay", "_captured"]


@pytest.mark.skipif(backend() != "cuda", reason="needs a GPU")
def test_on_a_gpu_the_work_is_one_cuda_graph(captured, tmp_path):
    x = torch.randn(8, 8, device="npu")
    launched(x @ x, x)
    graph, _ = captured(lambda: launched(x @ x, x.softmax(0)).sum())
    graph.debug_dump(tmp_path / "nodes")
    assert json.loads((tmp_path / "nodes").read_text()) == ["CUDA graph"]


def strewn(chooser, shape, dtype):
    """Random values, some of them special, in a random layout that broadcasts to the shape."""
    own = [1 if chooser.random() < 0.15 else length for length in shape][chooser.choice([0, 0, 1]) :]
    order = chooser.sample(range(len(own)), len(own)) if chooser.random() < 0.3 else list(range(len(own)))
    whole = torch.randn([own[axis] + chooser.choice([0, 0, 3]) for axis in order]) * 100
    whole.view(-1)[::7] = torch.tensor(chooser.choice([torch.nan, torch.inf, -0.0, 1e-40, 3e38]))
    whole = whole.to(dtype).npu().permute([order.index(axis) for axis in range(len(own))])
    return whole[tuple(slice(-length, None) for length in own)]


def test_small_sums_and_copies_give_the_same_bits_in_any_layout(captured):
    def work(x, y):
        x, wide = torch.broadcast_tensors(x, y)
        results = [x + y, x - y, x * y, -x, x.add(y, alpha=2), x.contiguous(), torch.zeros_like(x).copy_(y)]
        return [*results, *(torch.cat([x, wide], axis) for axis in (0, -1))]

    for seed in range(120):
        chooser = random.Random(seed)
        shape = [chooser.randint(1, 4) for _ in range(chooser.randint(1, 3))] + [chooser.choice([3, 8, 16, 37])]
        dtype = chooser.choice([torch.float32, torch.bfloat16, torch.bfloat16, torch.float16])
        x, y = strewn(chooser, shape, dtype), strewn(chooser, shape, chooser.choice([dtype] * 5 + [torch.float32]))
        graph, results = captured(lambda: work(x, y))  # noqa: B023
        graph.replay()
        torch.testing.assert_close(results, work(x, y), rtol=0, atol=0, equal_nan=True, msg=f"seed {seed}")


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_of_channels_last_images(captured, mode):
    x = torch.randn(2, 3, 4, 5).npu().contiguous(memory_format=torch.channels_last)
    graph, padded = captured(lambda: F.pad(x, [1, 2, 1, 1], mode))
    graph.replay()
    assert padded.equal(F.pad(x, [1, 2, 1, 1], mode))


def test_a_pool_hands_out_what_captures_have_freed(captured):
    x, pool = torch.ones(1 << 16, device="npu"), torch.npu.graph_pool_handle()

    def chain():
        addresses, y = set(), x
        for _ in range(50):
            y = y + 1
            addresses.add(y.data_ptr())
        return addresses, torch_npu._C._weak_ref_tensor(y)

    (graph, (first, result)), (other, (second, _)) = captured(chain, pool=pool), captured(chain, pool=pool)
    assert len(first) == 2 and second == first and other.pool() == pool
    assert first.isdisjoint(captured(chain)[1][0] | {torch.empty_like(x).data_ptr()})
    graph.replay()
    del graph, other
    torch.zeros_like(x)
    assert result.unique().tolist() == [51]


def test_a_graph_keeps_its_inputs_and_notices_a_storage_that_has_moved(captured):
    x = torch.ones(1 << 20, device="npu")
    graph, total = captured(lambda: launched(x, x).sum())
    storage = x.untyped_storage()
    x = None
    graph.replay()
    assert total.item() == 1.5 * (1 << 20)
    storage.resize_(0)
    with pytest.raises(RuntimeError, match="has been resized or moved"):
        graph.replay()


def test_copies_from_and_to_the_host_are_repeated(captured):
    source, target, factor = torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory(), torch.tensor(2.0)

    def work():
        doubled = source.to("npu", non_blocking=True) * factor
        factor.add_(1)
        target.copy_(doubled * factor, non_blocking=True)

    graph, _ = captured(work)
    source.fill_(5)
    graph.replay()
    torch.npu.synchronize()
    assert target.tolist() == [30] * 4


def change_a_source(x):
    source = torch.ones(4)
    x.copy_(source)
    source += 1


@pytest.mark.parametrize(
    "work, message",
    [
        (lambda x: x.sum().item(), "needs values on the host"),
        (lambda x: x.tolist(), "needs values on the host"),
        (lambda x: torch.empty(4).copy_(x), "needs values on the host"),
        (lambda x: bool(x.any()), "needs values on the host"),
        (lambda x: x.equal(x + 1), "needs values on the host"),
        (lambda x: x[x > 0], "needs values on the host"),
        (lambda x: x.unique(), "needs values on the host"),
        (lambda x: x.repeat_interleave(x.long()), "needs values on the host"),
        (lambda x: torch.npu.synchronize(), "synchronize"),
        (lambda x: torch.npu.current_stream().synchronize(), "synchronize"),
        (lambda x: torch.npu.Event(enable_timing=True).record(), "cannot time"),
        (lambda x: torch.npu.manual_seed(torch.npu.initial_seed() + 1), "cannot be seeded"),
        (lambda x: (each := torch.npu.default_generators[0]).set_offset(each.get_offset() + 8), "moved by hand"),
        (lambda x: torch.npu.NPUGraph().capture_begin(), "already being captured"),
        (lambda x: torch.npu.graph_task_group_begin(None), "ended inside a task group"),
        (lambda x: x + torch.ones(3, device="npu"), "must match the size"),
        (lambda x: x + torch.ones(4), "same device"),
        (lambda x: torch_npu.optim.NpuFusedAdamW([x]).step(), "counts steps on the host"),
        (change_a_source, "and then changed"),
    ],
)
def test_what_cannot_be_captured_raises_and_leaves_no_graph(work, message):
    x, graph = torch.ones(4, device="npu"), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match=message), torch.npu.graph(graph):
        x += 1
        work(x)
    with pytest.raises(RuntimeError, match="has not been captured"):
        graph.replay()
    assert not torch.npu.is_current_stream_capturing() and x.tolist() == [1] * 4


def test_a_kernel_is_not_tuned_inside_a_graph(captured, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))  # or an earlier run's choice would be found
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128)], ["count"])(add_scaled)
    x = torch.ones(50, device="npu")
    with pytest.raises(RuntimeError, match="Run it once before the capture"):
        captured(lambda: tuned[(1,)](x, x, x, 1.0, 50))
    tuned[(1,)](x, x, x, 1.0, 50)
    captured(lambda: tuned[(1,)](x, x, x, 1.0, 50))[0].replay()
    assert x.unique().tolist() == [4]


@triton.jit(debug=True)
def require_positive(x):
    tl.device_assert(tl.load(x) > 0, "x must be positive")


@pytest.mark.skipif(backend() != "cpu", reason="a failed assertion ends a GPU's context")
def test_a_replay_raises_the_errors_of_its_kernels_and_operators(captured):
    x, index = torch.ones(1, device="npu"), torch.zeros(1, dtype=torch.int64, device="npu")
    graph, _ = captured(lambda: (require_positive[(1,)](x), x.index_select(0, index)))
    x -= 2
    with pytest.raises(Exception, match="x must be positive"):
        graph.replay()
    x += 2
    index += 7
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        graph.replay()


def test_other_threads_and_the_hosts_own_work_are_not_captured(captured):
    x, host = torch.zeros(4, device="npu"), torch.ones(4)

    def work():
        thread = threading.Thread(target=x.add_, args=(1,))
        thread.start()
        thread.join()
        add_scaled[(1,)](host, host, host, 1.0, 4, 32)
        with torch.npu.stream(side := torch.npu.Stream()):
            x.mul_(10)
        torch.npu.current_stream().wait_stream(side)

    captured(work)[0].replay()
    assert (x.tolist(), host.tolist()) == ([10] * 4, [2] * 4)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.cell = torch.nn.EmbeddingBag(9, 16), torch.nn.LSTMCell(16, 16)
        self.image = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.Dropout(0.3))

    def forward(self, tokens):
        images = self.cell(self.bag(tokens))[0].view(-1, 1, 4, 4)
        return checkpoint(self.image, images, use_reentrant=False).square().mean()


def test_a_training_step_with_dropout_under_a_checkpoint(captured):
    torch.manual_seed(0)
    tokens, nets = torch.zeros(5, 3, dtype=torch.int64, device="npu"), [Net().npu()]
    if backend() == "cuda":  # whose gradient of a bag reads a count on the host
        nets[0].bag.requires_grad_(False)
    nets.append(copy.deepcopy(nets[0]))

    def step(net):
        net(tokens).backward()
        torch.optim.SGD(net.parameters(), 0.1).step()
        net.zero_grad()

    step(copy.deepcopy(nets[0]))
    graph, _ = captured(lambda: step(nets[1]))
    for turn in range(3):
        tokens.copy_(torch.randint(9, (5, 3)))
        for run in (lambda: step(nets[0]), graph.replay):
            torch.npu.manual_seed(turn)
            run()
    torch.testing.assert_close(nets[1].state_dict(), nets[0].state_dict())


def test_autocast_shares_no_cast_of_a_weight_with_a_capture(captured):
    model, x = torch.nn.Linear(4, 3).npu(), torch.randn(2, 4).npu()
    with torch.autocast("npu", torch.bfloat16):
        expected = model(x)
        graph, result = captured(lambda: model(x))
        torch.testing.assert_close(model(x), expected)
        model.weight.detach().add_(1)
        graph.replay()
        torch.testing.assert_close(result, model(x))


def test_a_programs_own_generator_moves_on_with_each_replay(captured):
    generator = torch.Generator("npu").manual_seed(3)
    graph, drawn = captured(lambda: torch.randn(5, device="npu", generator=generator))
    replayed = [graph.replay() or drawn.clone() for _ in range(2)]
    generator.manual_seed(3)
    torch.testing.assert_close(replayed, [torch.randn(5, device="npu", generator=generator) for _ in range(2)])


def test_graphed_callables_train_as_the_modules_do():
    torch.manual_seed(0)
    plain = torch.nn.Sequential(
        torch.nn.Linear(4, 6), torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(6, 2))
    ).npu()
    samples = (torch.zeros(3, 4).npu(),), (torch.zeros(3, 6).npu().requires_grad_(),)
    graphed = torch.nn.Sequential(*torch.npu.make_graphed_callables(tuple(copy.deepcopy(plain)), samples))
    for _ in range(3):  # the gradients accumulate
        x = torch.randn(3, 4).npu()
        for net in (plain, graphed):
            net(x).square().sum().backward()
    torch.testing.assert_close(*([each.grad for each in net.parameters()] for net in (graphed, plain)))
    with pytest.raises(RuntimeError, match="same shapes"):
        graphed(x[:1])
    torch.testing.assert_close(graphed.eval()(x[:1]), plain(x[:1]))


def test_check_follows_a_kernel_into_a_replay(tmp_path):
    (tmp_path / "stray.py").write_text(
        "import torch, torch_npu, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def fetch(x, at):\n"
        "    tl.store(x, tl.load(x + tl.load(at)))\n"
        "x, at, graph = torch.ones(4).npu(), torch.zeros(1).long().npu(), torch.npu.NPUGraph()\n"
        "with torch.npu.graph(graph):\n"
        "    fetch[(1,)](x, at)\n"
        "at += 9\n"
        "graph.replay()\n"
    )
    command = [sys.executable, "-m", "lowland", "check", tmp_path / "stray.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LOWLAND_BACKEND": "cpu"})
    assert done.returncode == 1 and "stray.py:4" in done.stdout + done.stderr
