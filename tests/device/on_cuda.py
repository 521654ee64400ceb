"""Tests written as for an NVIDIA GPU. test_cuda.py runs them with `pytest --lowland-cuda`."""

import copy
import importlib.util
import io
import pickle
import time

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close


@triton.jit
def double(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, at < count), at < count)


def results_on(device, function, *tensors):
    leaves = [each.detach().to(device).requires_grad_(each.is_floating_point()) for each in tensors]
    result = function(*leaves)
    assert result.device.type == device
    weights = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result)
    gradients = torch.autograd.grad(result, [each for each in leaves if each.requires_grad], weights)
    return [each.cpu() for each in (result, *gradients)]


def assert_as_on_cpu(function, *tensors, **tolerances):
    assert_close(results_on("cuda", function, *tensors), results_on("cpu", function, *tensors), **tolerances)


def test_cuda_is_the_accelerator_and_there_is_no_npu():
    x = torch.ones(2).cuda()
    assert (x.device, x.is_cuda, x.type()) == (torch.device("cuda:0"), True, "torch.cuda.FloatTensor")
    assert repr(x) == "tensor([1., 1.], device='cuda:0')"
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.get_device_module() is torch.cuda
    assert torch.version.cuda and torch.backends.cuda.is_built() and torch.cuda.is_bf16_supported()
    assert not hasattr(torch, "npu") and importlib.util.find_spec("torch_npu") is None


def test_pytorch_and_triton_describe_one_gpu():
    gpu, driver = torch.cuda.get_device_properties(0), triton.runtime.driver.active
    facts = driver.utils.get_device_properties(0)
    assert "H100" in gpu.name and torch.cuda.get_device_capability() == (9, 0)
    assert (driver.get_current_target().backend, driver.get_current_target().arch) == ("cuda", 90)
    assert facts["multiprocessor_count"] == gpu.multi_processor_count == 132
    assert facts["max_shared_mem"] == gpu.shared_memory_per_block_optin == 232448
    assert driver.get_active_torch_device() == torch.device("cuda:0")
    assert 3300 < triton.testing.get_dram_gbps() < 3400


def test_devices_do_not_mix():
    here, there = torch.ones(2, device="cuda"), torch.ones(2, device="cuda:1")
    for other in (torch.ones(2), there):
        with pytest.raises(RuntimeError, match="same device"):
            here + other
    with pytest.raises(TypeError, match="numpy"):
        here.numpy()
    with pytest.raises(RuntimeError, match=r"cuda:2.*CUDA_VISIBLE_DEVICES"):
        torch.ones(1, device="cuda:2")
    assert (here + torch.tensor(1.0))[torch.tensor([0])].tolist() == [2]
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device == there.device
    assert torch.cuda.current_device() == 0


def test_what_a_gpu_lacks_is_refused():
    integers = torch.ones(2, 2, dtype=torch.int64, device="cuda")
    with pytest.raises(NotImplementedError, match="int64"):
        integers @ integers
    with pytest.raises(RuntimeError, match="bool"):
        integers.bool() - integers.bool()


def test_what_lowland_lacks_is_named():
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match="sparse"):
        x.to_sparse()
    with pytest.raises(NotImplementedError, match="has no sparse"):
        x.cpu().to_sparse().cuda()
    with pytest.raises(NotImplementedError, match="cudnn_grid_sampler cannot run on cuda:0"):
        torch.cudnn_grid_sampler(x, x)
    with pytest.raises(NotImplementedError, match="real GPU"):
        torch.cuda.memory_snapshot()


def test_a_kernel_takes_cuda_and_pinned_memory_only():
    source, target = torch.arange(5.0), torch.empty(5, device="cuda")
    for reachable in (source.cuda(), source.pin_memory()):
        double[(2,)](reachable, target.zero_(), 5, BLOCK=4)
        assert target.tolist() == [0, 2, 4, 6, 8]
    for arguments, place in (((target, source), 1), ((source, source), 0)):
        with pytest.raises(ValueError, match=rf"Pointer argument \(at {place}\).*cpu tensor"):
            double[(2,)](*arguments, 5, BLOCK=4)


def test_streams_and_events():
    side, default = torch.cuda.Stream(priority=-1), torch.cuda.current_stream()
    assert default == torch.cuda.default_stream() != side and default.cuda_stream == 0 and side.priority == -1
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    side.wait_stream(default)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side == torch.cuda.ExternalStream(side.cuda_stream)
        torch.ones(1, device="cuda").record_stream(default)
        time.sleep(0.01)
        end.record()
    assert torch.cuda.current_stream() == default
    default.wait_event(end)
    torch.cuda.synchronize()
    assert isinstance(side.record_event(), torch.cuda.Event)
    assert end.query() and start.elapsed_time(end) >= 10


def test_memory_is_counted():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    x = torch.empty(1 << 20, device="cuda")
    assert torch.cuda.memory_allocated() - before == 4 << 20
    x.untyped_storage().resize_(0)
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + (4 << 20))
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties().total_memory
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(torch.cuda.OutOfMemoryError, match="CUDA out of memory"):
        torch.empty(1 << 50, device="cuda")


def test_a_memory_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool, "cuda:0"):
        x = torch.ones(4, device="cuda")
    assert [each["address"] for each in pool.snapshot()] == [x.data_ptr()]


def test_generators():
    torch.manual_seed(3)
    state, host = torch.cuda.get_rng_state(), torch.get_rng_state()
    first, second = torch.rand(4, device="cuda"), F.dropout(torch.ones(64, device="cuda"))
    assert torch.equal(host, torch.get_rng_state()) and state.numel() == 16
    assert torch.equal(first, torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(3)))
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.rand(4, device="cuda"))
    assert torch.equal(second, F.dropout(torch.ones(64, device="cuda")))
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(4, device="cuda", generator=torch.Generator())


def test_mixed_precision_training():
    model, x = torch.nn.Linear(4, 3).cuda(), torch.randn(8, 4, device="cuda")
    optimiser, scaler = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True), torch.amp.GradScaler()
    losses = []
    for _ in range(10):
        with torch.autocast("cuda"):
            scores = model(x)
            loss = -scores.log_softmax(1)[:, 0].mean()
        assert (scores.dtype, loss.dtype) == (torch.float16, torch.float32)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
def test_softmax_from_half_to_float(function):
    assert_as_on_cpu(lambda x: function(x, 1, dtype=torch.float32), torch.randn(3, 70).half())


def test_products_with_a_wider_result():
    x = torch.randn(8, 8, device="cuda").bfloat16()
    assert_close(torch.mm(x, x, out_dtype=torch.float32), x.float() @ x.float())
    with pytest.raises(RuntimeError, match="out_dtype"):
        torch.mm(x, x, out_dtype=torch.float16)


def eight_bits(*shape):
    return torch.randint(-8, 9, shape, device="cuda").to(torch.float8_e4m3fn)


def powers_of_two(*shape):
    return 2.0 ** torch.randint(-2, 3, shape, device="cuda")


def scaled_by_blocks(values, scales):
    for axis in (0, 1):
        scales = scales.repeat_interleave(values.shape[axis] // scales.shape[axis], axis)
    return values.float() * scales


@pytest.mark.parametrize("shapes", [((1, 1), (1, 1)), ((48, 1), (1, 256)), ((48, 3), (3, 256)), ((48, 3), (3, 2))])
def test_scaled_products(shapes):
    a, b, scales = eight_bits(48, 384), eight_bits(256, 384).t(), [powers_of_two(*shape) for shape in shapes]
    expected = scaled_by_blocks(a, scales[0]) @ scaled_by_blocks(b, scales[1])
    assert_close(torch._scaled_mm(a, b, *scales, out_dtype=torch.float32), expected)
    with pytest.raises(RuntimeError, match="column-major"):
        torch._scaled_mm(a, b.contiguous(), *scales)


def test_products_with_swizzled_scales():
    from torch.testing._internal.common_quantized import to_blocked
    from triton._C.libtriton import nvidia

    factors, scales = (eight_bits(130, 160), eight_bits(32, 160)), (powers_of_two(130, 5), powers_of_two(32, 5))
    a, b = map(scaled_by_blocks, factors, scales)
    swizzled = [to_blocked(each).to(torch.float8_e8m0fnu) for each in scales]
    assert_close(torch._scaled_mm(factors[0], factors[1].t(), *swizzled, out_dtype=torch.float32), a @ b.t())
    result = torch.empty(130, 32, device="cuda")
    nvidia.cublas.CublasLt(result).block_scaled_matmul_mxfp8(*factors, result, *swizzled)
    assert_close(result, a @ b.t())


def test_products_of_four_bit_floats():
    from torch.testing._internal.common_quantized import _bfloat16_to_float4_e2m1fn_x2, to_blocked

    values, scales = torch.randint(-4, 5, (16, 32)).bfloat16(), powers_of_two(16, 2)
    packed, swizzled = _bfloat16_to_float4_e2m1fn_x2(values).cuda(), to_blocked(scales).to(torch.float8_e4m3fn)
    a = scaled_by_blocks(values.cuda(), scales)
    assert_close(torch._scaled_mm(packed, packed.t(), swizzled, swizzled, out_dtype=torch.float32), a @ a.t())


def test_scaled_grouped_products():
    a, b, ends = eight_bits(32, 32), eight_bits(2, 16, 32), torch.tensor([16, 32], dtype=torch.int32, device="cuda")
    a_scales, b_scales = powers_of_two(2, 32, 1), powers_of_two(2, 16, 1)
    left, right = a.float() * a_scales, b.float() * b_scales
    by_rows = torch._scaled_grouped_mm(a, b.mT, a_scales[0, :, 0], b_scales[..., 0], ends)
    assert_close(by_rows, torch.cat([left[0, :16] @ right[0].t(), left[0, 16:] @ right[1].t()]).bfloat16())
    by_depth = torch._scaled_grouped_mm(a, a.t(), a_scales.flatten(), a_scales.flatten(), ends)
    assert_close(by_depth, torch.stack([part @ part.t() for part in (left[0, :, :16], left[1, :, 16:])]).bfloat16())


@pytest.mark.parametrize("keys", [5, 40])
@pytest.mark.parametrize("heads", [2, 4])
@pytest.mark.parametrize("masking", ["none", "causal", "mask"])
def test_attention(keys, heads, masking):
    mask = torch.rand(5, keys) > 0.3

    def attend(q, k, v):
        options = {"attn_mask": mask.to(q.device)} if masking == "mask" else {"is_causal": masking == "causal"}
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=heads == 2, **options)

    tensors = torch.randn(2, 4, 5, 12), *torch.randn(2, 2, heads, keys, 12)
    assert_as_on_cpu(attend, *tensors)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        found = results_on("cuda", attend, *tensors)
    assert_close(found, results_on("cpu", attend, *tensors))


def test_flash_attention_masks_from_the_last_key():
    q, k = torch.randn(1, 2, 3, 8, device="cuda"), torch.randn(1, 2, 7, 8, device="cuda")
    mask = torch.ones(3, 7, dtype=torch.bool, device="cuda").tril(4)
    found = torch.ops.aten._scaled_dot_product_flash_attention(q, k, k, is_causal=True)[0]
    assert_close(found, F.scaled_dot_product_attention(q, k, k, mask))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(4, 3),
        lambda: torch.nn.RMSNorm(4),
        lambda: torch.nn.Sequential(torch.nn.Conv1d(2, 2, 3, groups=2), torch.nn.BatchNorm1d(2)),
    ],
)
def test_layers_for_which_a_gpu_has_libraries(make):
    layer = make()

    def run(x):
        result = copy.deepcopy(layer).to(x.device)(x)
        return result[0] if isinstance(result, tuple) else result

    assert_as_on_cpu(run, torch.randn(3, 2, 4))


def test_saving_and_copying():
    x, file = torch.arange(6.0, device="cuda:1").view(2, 3).t(), io.BytesIO()
    torch.save(x, file)
    loaded = [torch.load(io.BytesIO(file.getvalue()), map_location=place) for place in (None, "cpu")]
    with torch.cuda.device(1):
        lent = torch.from_dlpack(x)
    for each in (loaded[0], copy.deepcopy(x), pickle.loads(pickle.dumps(x)), lent):
        assert_close(each, x, check_stride=True)
    assert_close(loaded[1], x.cpu())


def test_legacy_tensor_classes():
    assert isinstance(torch.cuda.FloatTensor([1, 2]), torch.cuda.FloatTensor)
    assert torch.ones(1).type(torch.cuda.LongTensor).type() == "torch.cuda.LongTensor"
    torch.set_default_tensor_type(torch.cuda.HalfTensor)
    made = torch.ones(1)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (made.type(), torch.ones(1).type()) == ("torch.cuda.HalfTensor", "torch.FloatTensor")


def test_an_operator_registered_for_cuda():
    @torch.library.custom_op("on_cuda::where", mutates_args=(), device_types="cuda")
    def where(x: torch.Tensor) -> torch.Tensor:
        return x + x.is_cuda

    assert where(torch.ones(1, device="cuda")).item() == 2
    with pytest.raises(NotImplementedError):
        where(torch.ones(1))


def test_profilers():
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("outer"):
        assert (torch.cuda.nvtx.range_push("inner"), torch.cuda.nvtx.range_pop()) == (1, 1)
    kinds = torch.profiler.ProfilerActivity
    for activities in (None, [kinds.CUDA]):
        with torch.profiler.profile(activities=activities) as profile:
            torch.ones(1 << 16, device="cuda").sum()
        assert next(each for each in profile.key_averages() if each.key == "aten::sum").device_time_total > 0
    with torch.autograd.profiler.emit_nvtx():
        assert torch.ones(2, device="cuda").sum() == 2


def test_a_graph_replays_operators_and_kernels():
    x, y, graph = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        assert torch.cuda.current_stream() != torch.cuda.default_stream()
        double[(1,)](x + 1, y, 4, BLOCK=4)
        noise = torch.rand(4, device="cuda")
    assert not torch.cuda.is_current_stream_capturing() and y.sum() == 0
    drawn = set()
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        drawn.add(noise.sum().item())
        assert y.tolist() == [2 * value + 2] * 4
    assert len(drawn) == 2
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def test_graphed_callables():
    class Block(torch.nn.Linear):
        def forward(self, x):
            heads = F.rms_norm(super().forward(x), [8])
            return F.scaled_dot_product_attention(heads, heads, heads).softmax(1)

    block = Block(8, 8)

    def run(x):
        model, sample = copy.deepcopy(block).to(x.device), torch.zeros_like(x, requires_grad=True)
        return (torch.cuda.make_graphed_callables(model, (sample,)) if x.is_cuda else model)(x)

    assert_as_on_cpu(run, torch.randn(1, 2, 4, 8))


def test_data_parallel():
    layer = torch.nn.Linear(4, 3)

    def run(x):
        model = copy.deepcopy(layer).to(x.device)
        result = (torch.nn.DataParallel(model) if x.is_cuda else model)(x)
        return result + torch.autograd.grad(result.square().sum(), model.bias, retain_graph=True)[0]

    assert_as_on_cpu(run, torch.randn(5, 4))


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_compiled_training(mode):
    def block(x, weight):
        heads = F.conv2d(x, weight).tanh()
        return F.rms_norm(F.scaled_dot_product_attention(heads, heads, heads, is_causal=True), [6]).softmax(2)

    tensors = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last), torch.randn(4, 3, 3, 3)
    found = results_on("cuda", torch.compile(block, mode=mode, fullgraph=True), *tensors)
    assert_close(found, results_on("cpu", block, *tensors), rtol=1e-4, atol=1e-4)


def test_a_launch_in_a_graph():
    from torch._inductor import cudagraph_trees

    cudagraph_trees.reset_cudagraph_trees()  # as test suites do between tests

    @torch.compile(fullgraph=True)
    def function(x):
        y = torch.empty_like(x)
        double[(1,)](x + 1, y, 3, BLOCK=4)
        return y

    assert function(torch.arange(3.0, device="cuda")).tolist() == [2, 4, 6]
