"""The quantised and fused collectives, and the names by which they find a group."""

import functools
import itertools
import math

import pytest
import torch
import torch.distributed as dist
import torch_npu

from lowland.distributed.arithmetic import SUM, Quantised, reduction_of
from lowland.distributed.transports.gpus import SeparateGpus

FORMATS = [
    ("int8", 128),
    ("hifloat8", 128),
    ("float8_e4m3fn", 128),
    ("float8_e5m2", 128),
    ("float8_e4m3fn", 32),
    ("float8_e5m2", 32),
]


def group_name(group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank())


def hifloat8(code):
    sign, bits = -1 if code & 128 else 1, f"{code & 127:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23) if int(bits, 2) else math.nan if code else 0.0
    if code & 127 == 0x6F:
        return sign * math.inf
    prefix, width = next(
        pair for pair in [("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)] if bits.startswith(pair[0])
    )
    field, mantissa = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if width else 0
    return sign * (1 + int(mantissa, 2) / 2 ** len(mantissa)) * 2.0**exponent


def draw_quantised(seed, shape, kind, block):
    """Codes and scales as the operators take them, and their float32 product."""
    generator = torch.Generator().manual_seed(seed)
    codes = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
    x = codes if kind == "hifloat8" else codes.view(getattr(torch, kind))
    values = torch.tensor([hifloat8(code) for code in range(256)])[codes.int()] if kind == "hifloat8" else x.float()
    if block == 128:
        scales = factors = torch.rand(*shape[:-1], shape[-1] // 128, generator=generator) * 3 - 1
    else:
        scales = torch.randint(118, 130, (*shape[:-1], shape[-1] // 64, 2), generator=generator, dtype=torch.uint8)
        factors = torch.exp2(scales.float() - 127).flatten(-2)
    return x, scales, values * factors.repeat_interleave(block, dim=-1)


def exactly(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def quantised_sums(rank, size):
    name = group_name()
    outputs = itertools.cycle(
        [
            (None, torch.bfloat16),
            (0, torch.float32),
            (5, torch.float16),
            (torch.float32, torch.float32),
            (torch_npu.bfloat16, torch.bfloat16),
        ]
    )
    shapes = [(size, 128), (2, 3 * size, 1152), (5 * size, 65536), (0, 256)]
    for (kind, block), shape, (code, dtype) in ((*case, next(outputs)) for case in itertools.product(FORMATS, shapes)):
        drawn = [draw_quantised(each, shape, kind, block) for each in range(size)]
        expected = functools.reduce(torch.add, [product for _, _, product in drawn]).to(dtype)
        x, scales = drawn[rank][0].npu(), drawn[rank][1].npu()
        options = {
            "output_dtype": code,
            "x_dtype": torch_npu.hifloat8 if kind == "hifloat8" else None,
            "scales_dtype": torch_npu.float8_e8m0fnu if block == 32 else None,
        }
        total = torch_npu.npu_quant_all_reduce(x, scales, name, size, **options)
        assert total.device == x.device
        exactly(total, expected)
        rows = expected.flatten(0, -2)
        exactly(torch.ops.npu.npu_quant_reduce_scatter(x, scales, name, size, **options), rows.tensor_split(size)[rank])

    x, scales, product = draw_quantised(0, (1, 2, 256), "float8_e5m2", 32)
    strided, typed = x.transpose(0, 2).contiguous().transpose(0, 2), scales.view(torch.float8_e8m0fnu)
    exactly(
        torch_npu.npu_quant_all_reduce(strided, typed, name, size, output_dtype=6),
        functools.reduce(torch.add, [product] * size),
    )


@pytest.mark.parametrize("hosts", [1, 2, 5, (0, 1, 0)], ids=str)
def test_quantised_sums_are_exact(ranks, hosts):
    ranks(quantised_sums, hosts)


def misuse(rank, size):
    name, x, scales = group_name(), torch.ones(4, 256, dtype=torch.int8).npu(), torch.ones(4, 2).npu()
    reduce, half = torch_npu.npu_quant_all_reduce, torch.ones(4, 4).half().npu()
    cases = [
        (lambda: reduce(x, scales, "nobody", 2), f"no group is named 'nobody'.*{name}"),
        (lambda: reduce(x, scales, name, 4), "world_size is 4, but .* has 2 ranks"),
        (lambda: reduce(x, scales.t(), name, 2), r"scales have shape \[2, 4\]; expected \[4, 2\]"),
        (lambda: reduce(x[:, :100], scales, name, 2), "a multiple of 128"),
        (lambda: reduce(x, scales.half(), name, 2), "scales are float16"),
        (lambda: reduce(x, scales.cpu(), name, 2), "and on cpu"),
        (lambda: reduce(x.float(), scales, name, 2), "x is float32"),
        (lambda: reduce(x.byte(), scales, name, 2), "x is uint8"),
        (lambda: reduce(x.half(), scales, name, 2, x_dtype=torch_npu.hifloat8), "cannot hold"),
        (lambda: reduce(x, scales.byte(), name, 2, scales_dtype=torch_npu.float8_e8m0fnu), "e8m0 scales go with"),
        (lambda: reduce(x, scales, name, 2, output_dtype=1), "output_dtype is int8"),
        (lambda: reduce(x, scales, name, 2, output_dtype=999), "names no dtype"),
        (lambda: reduce(x, scales, name, 2, reduce_op="max"), "expected 'sum'"),
        (lambda: torch_npu.npu_quant_reduce_scatter(x[:3], scales[:3], name, 2), "3 rows do not divide"),
        (lambda: torch_npu.npu_mm_all_reduce_base(half, half[:3], name), "cannot multiply x1 of shape"),
        (lambda: torch_npu.npu_mm_all_reduce_base(half, half.char(), name), "needs antiquant_scale"),
        (lambda: torch_npu.npu_mm_all_reduce_base(half, half, name, dequant_scale=half[0]), "8-bit operands"),
        (lambda: torch_npu.npu_all_gather_base_mm(half, half.float(), name, 2), "x1 of float16 by x2 of float32"),
        (lambda: torch_npu.npu_mm_reduce_scatter_base(half, half, name, 2, bias=half[0, :3]), "bias has shape"),
    ]
    for call, message in cases * (rank == 0):  # alone, so a call that reached the group would hang
        with pytest.raises(RuntimeError, match=message):
            call()
    with pytest.raises(RuntimeError, match=r"rank 0 called quant_all_reduce\(1024 x int8.*rank 1 .*\(512 x"):
        reduce(x[2 * rank :], scales[2 * rank :], name, 2)

    group = dist.new_group()
    backend = group._get_backend(torch.device("npu"))
    assert backend.get_hccl_comm_name(rank, init_comm=False) == ""
    backend._set_hccl_comm_name("tensor_parallel")
    assert group_name(group) == "tensor_parallel" == backend.get_hccl_comm_name(rank, init_comm=False)
    with pytest.raises(RuntimeError, match="already named"):
        backend._set_hccl_comm_name("other")
    assert reduce(x, scales, "tensor_parallel", 2).sum().item() == 2048
    dist.destroy_process_group(group)
    with pytest.raises(RuntimeError, match="no group is named"):
        reduce(x, scales, "tensor_parallel", 2)


def test_wrong_arguments_and_names(ranks):
    ranks(misuse, 2)


def fused_products(rank, size):
    name = group_name()

    def draw(*shape, dtype, scale=1):
        """One for each rank, in float64 for the reference, and this rank's on the device."""
        values = (torch.rand(size, *shape) * 2 - 1) * (scale if dtype.is_floating_point else 127)
        return values.to(dtype).double(), values[rank].to(dtype).npu()

    def close(actual, expected, dtype):
        assert actual.device.type == "npu"
        torch.testing.assert_close(actual.cpu(), expected.to(dtype), rtol=torch.finfo(dtype).eps, atol=1e-4)

    torch.manual_seed(0)
    m, k, n = 2 * size, 96, 10
    for dtype in (torch.float16, torch.bfloat16):
        (a, x1), (b, x2), (c, bias), (d, x3) = (draw(*shape, dtype=dtype) for shape in [(m, k), (k, n), (n,), (m, n)])
        total = (a @ b + c[:, None]).sum(0)
        close(
            torch_npu.npu_mm_all_reduce_base(x1[None], x2, name, bias=bias, x3=x3[None]),
            (total + d.sum(0))[None],
            dtype,
        )
        close(
            torch_npu.npu_mm_reduce_scatter_base(x1, x2.t().contiguous().t(), name, size, bias=bias),
            total.chunk(size)[rank],
            dtype,
        )
        product, gathered = torch_npu.npu_all_gather_base_mm(x1, x2, name, size, bias=bias)
        close(product, a.flatten(0, 1) @ b[rank] + c[rank], dtype)
        exactly(gathered, a.flatten(0, 1).to(dtype))

        w, weights = draw(k, n, dtype=torch.int8)
        for groups, group_size in [(1, 0), (2, 64)]:
            (s, scale), (o, offset) = draw(groups, n, dtype=dtype, scale=0.01), draw(groups, n, dtype=dtype)
            s, o = (each.repeat_interleave(group_size or k, dim=1)[:, :k].float() for each in (s, o))
            actual = torch_npu.npu_mm_all_reduce_base(
                x1, weights, name, antiquant_scale=scale, antiquant_offset=offset, antiquant_group_size=group_size
            )
            close(actual, (a @ ((w.float() + o) * s).to(dtype).double()).sum(0), dtype)

    (a, x1), (b, x2), (c, bias) = draw(m, k, dtype=torch.int8), draw(k, n, dtype=torch.int8), draw(n, dtype=torch.int32)
    (r, rows), (s, columns) = draw(m, 1, dtype=torch.float32, scale=0.01), draw(1, n, dtype=torch.float32, scale=0.1)
    for scale in (columns, columns.view(torch.int32).long()):
        actual = torch_npu.npu_mm_all_reduce_base(
            x1, x2, name, bias=bias, dequant_scale=scale, pertoken_scale=rows[:, 0]
        )
        close(actual, ((a @ b + c[:, None]) * r * s).sum(0), torch.float16)
    scales = {"x1_scale": rows, "x2_scale": columns, "comm_mode": "aiv"}
    close(
        torch_npu.npu_mm_reduce_scatter_base(x1, x2, name, size, **scales),
        (a @ b * r * s).sum(0).chunk(size)[rank],
        torch.bfloat16,
    )
    product, gathered = torch.ops.npu.npu_all_gather_base_mm(
        x1, x2, name, size, gather_output=False, output_dtype=torch.float16, **scales
    )
    close(product, (a @ b[rank] * r * s[rank]).flatten(0, 1), torch.float16)
    assert gathered.numel() == 0


@pytest.mark.parametrize("hosts", [1, 4], ids=str)
def test_fused_products(ranks, hosts):
    ranks(fused_products, hosts)


class GlooAsNccl:
    """Gloo has the same interface, but for all-to-all of lists."""

    def __init__(self):
        self._gloo = dist.new_group(backend="gloo")._get_backend(torch.device("cpu"))

    def __getattr__(self, name):
        return getattr(self._gloo, name)

    def alltoall(self, outputs, inputs, options):
        return dist.group.WORLD.alltoall(outputs, inputs, options)


def drive_gpu_engine(rank, size):
    place = [f"gpu{rank}"]
    gpus = SeparateGpus(
        dist.group.WORLD._get_backend(torch.device("npu"))._communicator.transport, GlooAsNccl(), lambda _: place[0]
    )
    values = torch.tensor([[256.0, 1, 1][rank]] * 6, dtype=torch.bfloat16)  # 256 + 1 is 256 in bfloat16
    part, gathered, announced = (
        torch.empty(2, dtype=torch.bfloat16),
        torch.empty(size, 6, dtype=torch.bfloat16),
        values.clone(),
    )
    gpus.reduce_scatter(part, values.chunk(size), reduction_of(dist.ReduceOp.AVG))
    gpus.all_gather(gathered.unbind(), values)
    gpus.broadcast(announced, 1)
    gpus.all_reduce(values, SUM)
    assert (part[0], gathered[:, 0].tolist(), announced[0], values[0]) == (86, [256, 1, 1], 1, 258)

    for (kind, block), scatter in itertools.product(FORMATS, (False, True)):
        drawn = [draw_quantised(each, (size, 256), kind, block) for each in range(size)]
        expected = functools.reduce(torch.add, [product for _, _, product in drawn])
        expected = expected[rank] if scatter else expected.flatten()
        output = torch.empty_like(expected)
        gpus.quant_sum(
            output, Quantised(kind, drawn[rank][0].view(torch.uint8).flatten(), drawn[rank][1].flatten()), scatter
        )
        exactly(output, expected)

    with pytest.raises(RuntimeError, match=r"rank 0 called all_reduce\(6 x bfloat16, SUM\); ranks 1, 2 called"):
        gpus.all_reduce(values[rank > 0 :], SUM)
    place[0] += "moved" * (rank == 1)
    with pytest.raises(RuntimeError, match="rank 1 called .* on another GPU"):
        gpus.broadcast(values, 0)


def test_the_nccl_path_with_gloo_in_its_place(ranks):
    ranks(drive_gpu_engine, 3)


def in_a_graph(rank, size):
    name = group_name()

    def work(x, w, codes, scales):
        return (
            torch_npu.npu_mm_all_reduce_base(x + 1, w, name),
            *torch_npu.npu_all_gather_base_mm(x, w, name, size),
            torch_npu.npu_mm_reduce_scatter_base(x, w, name, size) * 2,
            torch_npu.npu_quant_all_reduce(codes, scales, name, size),
            torch_npu.npu_quant_reduce_scatter(codes, scales, name, size),
        )

    floats = (torch.randn(*shape).half().npu() for shape in [(4, 8), (8, 6)])
    inputs = *floats, torch.randint(99, (4, 128), dtype=torch.int8).npu(), torch.rand(4, 1).npu()
    graph = torch.fx.experimental.proxy_tensor.make_fx(work, tracing_mode="fake")(*inputs)
    foretold = [node.meta["val"] for node in graph.graph.output_node().args[0]]
    expected = work(*inputs)
    assert [(each.shape, each.dtype) for each in foretold] == [(each.shape, each.dtype) for each in expected]
    torch.testing.assert_close(torch.compile(work, fullgraph=True, backend="aot_eager")(*inputs), expected)


def test_a_graph_holds_them(ranks):
    ranks(in_a_graph, 2)
