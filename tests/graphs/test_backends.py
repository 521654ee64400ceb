"""Ascend's back ends of torch.compile."""

import weakref

import npugraph_ex
import pytest
import torch
import torch_npu
import torchair

from lowland.fx import patterns

runs = []


@torch.library.custom_op("graph_tests::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    runs.append(1)
    return x + 1


counted.register_fake(lambda x: torch.empty_like(x))


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(patterns, "_registered", [])
    torch.compiler.reset()
    runs.clear()


def step(x, weight, cache):
    cache[1:] += x.sum()
    return torch_npu.npu_rms_norm(counted(x) @ weight, cache)[0]


@pytest.mark.parametrize(
    "backend", ["npu", "npugraphs", "npugraph_ex", pytest.param(torchair.get_npu_backend(), id="torchair")]
)
def test_calls_become_replays_and_keep_their_own_results(backend):
    compiled, weight = torch.compile(step, backend=backend, fullgraph=True, dynamic=True), torch.randn(4, 3).npu()
    inputs = [(torch.randn(2 + turn % 2, 4).npu(), weight, torch.randn(3).npu()) for turn in range(10)]
    copies = [[each.clone() for each in call] for call in inputs]
    results = [compiled(*call) for call in inputs]
    assert len(runs) == 4  # each shape has run once, and been captured once
    torch.testing.assert_close(results, [step(*call) for call in copies])
    torch.testing.assert_close(inputs, [tuple(call) for call in copies])


def test_what_a_graph_cannot_hold_runs_as_it_is():
    def aliasing(x):
        return counted(x), x[1:]

    def reading(x):
        return counted(x)[x > 0]

    def on_host(x):
        return counted(x) + torch.rand(())

    x = torch.randn(5).npu()
    for function in (aliasing, reading, on_host):
        compiled = torch.compile(function, backend="npugraph_ex")
        for turn in range(3):
            x.normal_()
            results = [torch.manual_seed(turn) and each(x) for each in (compiled, function)]
            torch.testing.assert_close(*results)
    assert torch.compile(aliasing, backend="npugraph_ex")(x)[1].data_ptr() == x[1:].data_ptr()
    model = torch.nn.Linear(5, 1).npu()
    for _ in range(3):
        torch.compile(model, backend="npu")(x).backward()
    torch.testing.assert_close(model.weight.grad[0], 3 * x)


def test_a_replay_under_autocast_follows_the_weights():
    model, x = torch.nn.Linear(4, 3).npu(), torch.randn(2, 4).npu()
    compiled = torch.compile(model, backend="npu")
    for _ in range(2):
        with torch.no_grad(), torch.autocast("npu", torch.bfloat16):
            for _ in range(3):
                torch.testing.assert_close(compiled(x), model(x))
            model.weight += 1


def test_a_replay_takes_inference_tensors_and_keeps_no_history():
    with torch.inference_mode():
        frozen = [torch.randn(5).npu() for _ in range(3)]
    compiled = torch.compile(lambda x: x.argmax(), backend="npu")
    assert [compiled(x) for x in frozen] == [x.argmax() for x in frozen]
    leaves = [torch.randn(5).npu().requires_grad_() for _ in range(4)]
    assert [compiled(x) for x in leaves] == [x.argmax() for x in leaves]
    last = weakref.ref(leaves.pop())
    assert last() is None


def test_a_registered_replacement_is_made_where_its_check_allows():
    def search(x1, x2, gamma):
        total = x1 + x2
        return torch_npu.npu_rms_norm(total, gamma)[0], total

    def replace(x1, x2, gamma):
        normed, _, total = torch_npu.npu_add_rms_norm(x1, x2, gamma)
        return counted(normed) - 1, total

    def model(x, gamma):
        normed, total = search(x.sin(), x, gamma)
        return normed * total

    def is_wide(match):
        return match.kwargs["x1"].meta["val"].shape[-1] == 8

    examples = [torch.empty(shape, device="npu") for shape in ((2, 4), (2, 4), (4,))]
    npugraph_ex.register_replacement(search, replace, examples, extra_check=is_wide)
    compiled = torch.compile(model, backend="npugraph_ex", dynamic=False, options={"force_eager": True})
    for width, count in [(6, 0), (8, 1), (8, 2), (8, 3)]:
        inputs = torch.randn(3, width).npu(), torch.randn(width).npu()
        torch.testing.assert_close(compiled(*inputs), model(*inputs))
        assert len(runs) == count


def test_options():
    x = torch.ones(2).npu()
    with pytest.raises(Exception, match="did you mean 'force_eager'"):
        torch.compile(torch.sin, backend="npugraph_ex", options={"force_eagre": True})(x)
    torch.compile(torch.sin, options={"npu_backend": "mlir"})
    config = torchair.CompilerConfig()
    config.experimental_config.frozen_parameter = config.debug.run_eagerly = True
    with pytest.raises(ValueError, match="reduce-overhead"):
        config.mode = "fast"
    compiled = torch.npu.npugraph_ex.inference.cache_compile(lambda x: counted(x), config=config)
    assert [compiled(x).tolist() for _ in range(3)] == [[2, 2]] * 3 and len(runs) == 3
