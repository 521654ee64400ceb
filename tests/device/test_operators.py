import copy
import random
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from lowland.device import as_backing, as_npu

STEPS = [
    lambda x, y: x + y.sum(),
    lambda x, y: x.mul_(0.5),
    lambda x, y: x.transpose(0, -1),
    lambda x, y: x[x.shape[0] // 2 :],
    lambda x, y: x.reshape(-1, 1),
    lambda x, y: x[None] if x.dim() < 8 else x.squeeze(0),
    lambda x, y: x.flip(-1).cumsum(0),
    lambda x, y: torch.sin(y, out=x.new_empty(0)),
    lambda x, y: torch.cat([x, x])[::2],
    lambda x, y: x.masked_fill_(x > 1, -1),
    lambda x, y: x[torch.tensor([0, -1])],
    lambda x, y: x.sort(-1).values,
    lambda x, y: x.clone().resize_(x.numel() + 3).fill_(2),
    lambda x, y: x.new_empty(0).set_(y),
    lambda x, y: torch.rand_like(x).zero_(),
    lambda x, y: F.dropout(x.contiguous(), 0.5).fill_(3),
    lambda x, y: x.half().float(),
    lambda x, y: torch._foreach_add([x, y, x], 1.0)[2],
]


def run_random_program(seed, device):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    tensors = [torch.randn(3, 4).to(device), torch.randn(5).to(device)]
    for _ in range(25):
        tensors.append(choices.choice(STEPS)(choices.choice(tensors), choices.choice(tensors)))
    sharing = [[torch._C._is_alias_of(a, b) for b in tensors] for a in tensors]
    return tensors, (sharing, [(x.stride(), x.storage_offset(), x._version) for x in tensors])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_match_the_backing_device_in_values_and_aliasing(seed, backing):
    device = torch.device("npu", seed % torch.npu.device_count())
    got, got_layout = run_random_program(seed, device)
    want, want_layout = run_random_program(seed, backing)
    assert {x.device for x in got} == {x.untyped_storage().device for x in got} == {device}
    assert_close(got, want, check_device=False)
    assert got_layout == want_layout


class Attention(nn.Module):
    def forward(self, x):
        mask = torch.ones(5, 5, dtype=torch.bool, device=x.device).triu()
        return F.scaled_dot_product_attention(x, x, x, is_causal=True) + F.scaled_dot_product_attention(x, x, x, mask)


@pytest.mark.filterwarnings("ignore:RNN module weights")
@pytest.mark.parametrize(
    "build, shape",
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)), (2, 3, 8, 8)),
        (lambda: nn.LSTM(8, 4, 2, bidirectional=True), (5, 2, 8)),
        (lambda: nn.GRU(8, 4), (5, 2, 8)),
        (lambda: nn.LSTMCell(8, 4), (2, 8)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 8, dropout=0.0), (5, 2, 16)),
        (lambda: nn.Sequential(nn.RMSNorm(8), nn.GroupNorm(2, 4)), (2, 4, 8)),
        (Attention, (2, 2, 5, 8)),
    ],
)
def test_modules_and_their_gradients(build, shape):
    original, data = build(), torch.randn(shape)

    def train(device):
        module, x = copy.deepcopy(original).to(device), data.to(device, copy=True).requires_grad_()
        y = module(x)
        y = y[0] if isinstance(y, tuple) else y
        y.sin().sum().backward()
        with torch.inference_mode():
            inferred = module.eval()(data.to(device))
        return y, inferred, x.grad, [parameter.grad for parameter in module.parameters()]

    got = train("npu:1")
    assert got[0].device == got[2].device == torch.device("npu:1")
    assert_close(got, train("cpu"), check_device=False, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_optimisers_take_many_tensors(options):
    def step(device):
        parameters = [torch.full((3,), float(index), device=device, requires_grad=True) for index in range(150)]
        optimiser = torch.optim.AdamW(parameters, **options)
        sum(parameter.cos().sum() for parameter in parameters).backward()
        optimiser.step()
        return parameters

    assert_close(step("npu"), step("cpu"), check_device=False)


def test_resizing_moves_every_view():
    whole = torch.arange(4.0, device="npu")
    view = whole[1:3]
    whole.resize_(100_000)[1] = 7
    assert view.tolist() == [7, 2] and view.data_ptr() == whole.data_ptr() + 4
    whole.untyped_storage().resize_(1 << 20)
    assert view.tolist() == [7, 2] and view.data_ptr() == as_backing(view).data_ptr()


def test_a_failing_kernel_leaves_its_arguments_as_they_were():
    x, indices = torch.ones(2, 3, device="npu"), [torch.tensor([0], device="npu")] * 3
    before = torch.npu.memory_allocated()
    with pytest.raises(IndexError):
        torch.ops.aten.index(x, indices)
    assert x.is_npu and indices[0].is_npu and torch.npu.memory_allocated() == before
    assert x._use_count() == 1


def test_changing_a_saved_tensor_is_noticed():
    x = torch.ones(3, device="npu", requires_grad=True).exp()
    with torch.no_grad():
        torch._foreach_mul_([x], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


def test_devices_do_not_mix():
    x = torch.ones(3, device="npu")
    assert (x + torch.tensor(2.0)).tolist() == [3, 3, 3]
    for other in (torch.ones(3), x.to("npu:1")):
        with pytest.raises(RuntimeError, match="same device"):
            other + x
    with pytest.raises(RuntimeError, match="no device npu:8"):
        x.to("npu:8")
    with pytest.raises(TypeError, match="npu"):
        x.numpy()


def test_other_layouts_are_refused():
    with pytest.raises(RuntimeError, match="only strided"):
        torch.ones(3, device="npu").to_sparse()
    with pytest.raises(RuntimeError):
        torch.ones(3).to_sparse().npu()


def test_an_encoder_with_a_padding_mask_needs_no_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x, mask = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])
    want = encoder(x, src_key_padding_mask=mask)
    with torch.no_grad():
        got = encoder.npu()(x.npu(), src_key_padding_mask=mask.npu())
    assert_close(got.cpu()[~mask], want[~mask], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.uint64, torch.float8_e4m3fn, torch.bfloat16, torch.bool, torch.complex64])
def test_dtypes_survive_the_trip(dtype):
    data = torch.arange(6).to(dtype)
    assert data.npu().clone().cpu().tolist() == data.tolist()


def test_relabelling_shares_memory(backing):
    plain = torch.zeros(4, 6, device=backing)[1:, ::2]
    labelled = as_npu(plain, 0)
    labelled += 1
    assert labelled.is_npu and plain.sum() == 9
    back = as_backing(labelled)
    assert (back.device, back.data_ptr(), back.stride()) == (plain.device, plain.data_ptr(), plain.stride())
    assert as_backing(plain) is plain
    with pytest.raises(ValueError, match="strided"):
        as_npu(torch.zeros(3, device="meta"))


def test_custom_operators_use_their_backing_kernel(backing):
    @torch.library.custom_op("lowland_test::twice", mutates_args=(), device_types=backing.type)
    def twice(x: torch.Tensor) -> torch.Tensor:
        assert x.device == backing
        return 2 * x

    result = twice(torch.ones(2, device="npu"))
    assert result.is_npu and result.tolist() == [2, 2]


def test_threads_share_tensors_and_run_backward():
    weight, results = torch.eye(16, device="npu"), []

    def work():
        for _ in range(100):
            x = torch.ones(16, 16, device="npu", requires_grad=True)
            (x @ weight).sum().backward()
            results.append(weight.is_npu and x.grad.is_npu and x.grad.sum().item() == 256)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 300


def test_one_graph_may_span_devices():
    x = torch.ones(3, requires_grad=True)
    ((x * 2).npu().square().to("npu:5").cpu() * 3).sum().backward()
    assert x.grad.tolist() == [24, 24, 24]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_dropout_draws_from_the_npus_generator(kind):
    network, x = kind(4, 6, 2, dropout=0.5).npu(), torch.randn(5, 2, 4, device="npu")
    cpu_state, state = torch.get_rng_state(), torch.npu.get_rng_state()
    first = network(x)[0]
    assert not torch.equal(network(x)[0], first) and torch.equal(torch.get_rng_state(), cpu_state)
    torch.npu.set_rng_state(state)
    assert torch.equal(network(x)[0], first)

    def train(network, x):
        network.dropout = 1e-12
        y = network(x)[0]
        return y, torch.autograd.grad(y.sin().sum(), list(network.parameters()))

    assert_close(train(network, x), train(copy.deepcopy(network).cpu(), x.cpu()), check_device=False, atol=2e-3, rtol=0)


@pytest.mark.parametrize("width", [16, 12])
@pytest.mark.parametrize("groups", [4, 2])
def test_attention_of_halves(width, groups):
    torch.manual_seed(0)
    inputs = [torch.randn(2, heads, 33, width).half() for heads in (4, groups, groups)]

    def attend(*options, **keywords):
        leaves = [each.to(*options).requires_grad_() for each in inputs]
        y = F.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=groups < 4, **keywords)
        return [each.float() for each in (y, *torch.autograd.grad(y.sin().sum(), leaves))]

    assert_close(attend("npu"), attend(torch.float64), check_device=False, atol=0.03, rtol=0.01)
    state = torch.npu.get_rng_state()
    dropped = attend("npu", dropout_p=0.5)
    assert not torch.equal(attend("npu", dropout_p=0.5)[0], dropped[0])
    torch.npu.set_rng_state(state)
    assert_close(attend("npu", dropout_p=0.5), dropped, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("left", [0, 8])
def test_freed_memory_is_refused_until_it_is_back(left):
    x = torch.ones(4, 4, device="npu")
    view = x[2:]
    x.untyped_storage().resize_(left)
    for use in (x.sum, view.cpu, lambda: x.fill_(1), lambda: torch.cat([view, view]), lambda: torch.ones(4, 4, out=x)):
        with pytest.raises(RuntimeError, match="has been freed"):
            use()
    with pytest.raises(ValueError, match="has been freed"):
        as_backing(view)
    assert torch.zeros_like(x).sum() == x.new_zeros(2).sum() == 0
    x.untyped_storage().resize_(64)
    assert x.fill_(2).sum() == 32 and view.sum() == 16
