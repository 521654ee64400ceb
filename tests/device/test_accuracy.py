"""Operators on 16-bit floats accumulate in float32 and round once."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

COUNT = 2048


def first(x, *shape):
    return torch.zeros(shape or COUNT, dtype=torch.int64, device=x.device)


def gradient(compute, x):
    """Of a small input that `compute` spreads over many elements."""
    leaf = x[:4].clone().requires_grad_()
    y = compute(leaf)
    return torch.autograd.grad(y, leaf, x.repeat(y.numel() // COUNT + 1)[: y.numel()].view(y.shape))[0]


def spread(mode, rank, **options):
    return lambda x: gradient(
        lambda w: F.interpolate(w[:1].view([1] * (rank + 2)), round(COUNT ** (1 / rank)), mode=mode, **options), x
    )


def norm_gradients(normalise):
    def compute(x):
        leaves = [each.clone().requires_grad_() for each in (x.view(-1, 8), x[:8])]
        return torch.autograd.grad(normalise(*leaves), leaves, x.flip(0).view(-1, 8) - 1)

    return compute


SUMS = {
    "x[i]": lambda x: gradient(lambda w: w[first(x)], x),
    "x[i, j]": lambda x: gradient(lambda w: w.view(2, 2)[first(x), first(x)], x),
    "index_select": lambda x: gradient(lambda w: w.index_select(0, first(x)), x),
    "gather": lambda x: gradient(lambda w: w.gather(0, first(x)), x),
    "take": lambda x: gradient(lambda w: w.take(first(x)), x),
    "repeat_interleave": lambda x: gradient(lambda w: w.repeat_interleave(first(x, 4) + 512), x),
    "embedding": lambda x: gradient(lambda w: F.embedding(first(x), w.view(2, 2)), x),
    "embedding_bag": lambda x: F.embedding_bag(first(x, 1, COUNT), x.view(-1, 2), mode="sum"),
    "embedding_bag's gradient": lambda x: gradient(lambda w: F.embedding_bag(first(x, COUNT, 1), w.view(2, 2)), x),
    "index_add": lambda x: x[:2].index_add(0, first(x), x),
    "index_add_": lambda x: x.repeat(9).index_add_(0, first(x).int(), x, alpha=2),
    "index_add out": lambda x: torch.index_add(x[:2], 0, first(x), x, out=x.new_empty(0)),
    "index_put": lambda x: x[:2].index_put((first(x),), x, accumulate=True),
    "index_put_": lambda x: x.repeat(9).index_put_((first(x) - 1,), x, accumulate=True),
    "put_": lambda x: x[:2].clone().put_(first(x), x, accumulate=True),
    "scatter_add_": lambda x: x[:2].clone().scatter_add_(0, first(x), x),
    "scatter_reduce": lambda x: x[:2].scatter_reduce(0, first(x), x, "mean"),
    "index_reduce": lambda x: x[:2].index_reduce(0, first(x), x, "mean"),
    "segment_reduce": lambda x: torch.segment_reduce(x, "sum", lengths=first(x, 1) + COUNT),
    "cumsum": lambda x: x.cumsum(0),
    "cumsum_": lambda x: x.clone().cumsum_(0),
    "prod": lambda x: torch.cat((x[:320].view(-1, 2).prod(0), x[:160].prod()[None])),
    "trace": lambda x: x[:700].expand(700, 700).trace(),
    "dot": lambda x: x.dot(x),
    "mv": lambda x: x.view(-1, 2).T @ x[:1024],
    "addbmm": lambda x: torch.addbmm(x[:1], x.view(-1, 1, 1), x.view(-1, 1, 1)),
    "log_softmax": lambda x: x.log_softmax(0),
    "log_softmax out": lambda x: torch.log_softmax(x, 0, out=x.new_empty(0)),
    "nll_loss": lambda x: F.nll_loss(x[:, None], first(x), x[:1]),
    "nll_loss2d": lambda x: F.nll_loss(x.view(1, 1, -1, 1), first(x, 1, COUNT, 1), x[:1]),
    "avg_pool2d": lambda x: F.avg_pool2d(x.view(1, 1, 32, 64), (32, 64)),
    "avg_pool3d": lambda x: F.avg_pool3d(x.view(1, 1, 8, 16, 16), (8, 16, 16)),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x.view(1, 1, 32, 64), (1, 2)),
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x.view(1, 1, 8, 16, 16), (1, 1, 2)),
    "fold": lambda x: F.fold(x[:1].expand(1, 576, 576), (47, 47), 24),
    "unfold": lambda x: torch.ops.aten.unfold_backward(x[:1].expand(513, 512), [1024], 0, 512, 1),
    "replicate": lambda x: gradient(lambda w: F.pad(w[None], (0, COUNT), "replicate"), x),
    "replicate2d": lambda x: gradient(lambda w: F.pad(w.view(1, 2, 2), (0, 44, 0, 44), "replicate"), x),
    "replicate3d": lambda x: gradient(lambda w: F.pad(w.view(1, 1, 2, 2), (0, 12) * 3, "replicate"), x),
    "nearest": spread("nearest", 2),
    "linear": spread("linear", 1),
    "bilinear": spread("bilinear", 2),
    "antialiased": spread("bilinear", 2, antialias=True),
    "bicubic": spread("bicubic", 2),
    "trilinear": spread("trilinear", 3),
    "grid_sample": lambda x: gradient(
        lambda w: F.grid_sample(w.view(1, 1, 2, 2), x.new_zeros(1, 1, COUNT, 2), align_corners=True), x
    ),
    "convolution": lambda x: gradient(lambda w: F.conv1d(x.view(-1, 1, 1), w[:1].view(1, 1, 1), w[1:2]), x),
    "layer_norm": norm_gradients(lambda x, weight: F.layer_norm(x, (8,), weight)),
    "batch_norm": norm_gradients(lambda x, weight: F.batch_norm(x, None, None, weight, training=True)),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("compute", SUMS.values(), ids=SUMS)
def test_long_sums_are_rounded_once(compute, dtype, backing):
    x = (1 + torch.randn(COUNT, generator=torch.Generator().manual_seed(0)) / 16).to(dtype)
    found, true = (each if isinstance(each, tuple) else [each] for each in (compute(x.npu()), compute(x.double())))
    unit = torch.finfo(dtype).eps * (1 if backing.type == "cpu" else 2)  # a GPU may round partial sums
    for mine, theirs in zip(found, true, strict=True):
        assert mine.dtype is dtype and mine.is_npu
        assert_close(mine.cpu().double(), theirs, rtol=0, atol=unit * theirs.abs().max().item())


def test_widened_operators_keep_their_other_behaviour():
    x, index = torch.ones(4, 2, device="npu").half(), torch.tensor([0, 0], device="npu")
    version = x._version
    assert x.rsqrt_() is x and x._version == version + 1
    assert x.index_put_((index,), x[:2] * 3).tolist() == [[3, 3], [1, 1], [1, 1], [1, 1]]
    assert x.prod(dtype=torch.float32).dtype is x.xlogy(x.float()).dtype is torch.float32
    for mistake in (lambda: x.index_add_(0, index, x[:2].float()), lambda: x.index_add(0, index, x[:2].bfloat16())):
        with pytest.raises(RuntimeError, match="scalar type"):
            mistake()
    norm = torch.nn.BatchNorm1d(2, momentum=1).half().npu()
    norm(x)
    assert norm.running_mean.tolist() == [1.5, 1.5] and norm.running_var.tolist() == [1, 1]
    assert [each.dtype for each in torch.native_layer_norm(x, [2], None, None, 0)] == [x.dtype, *[torch.float32] * 2]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_fourier_transforms_take_float16():
    x = torch.randn(4, 16).half()
    spectrum = torch.fft.rfft(x.npu())
    assert spectrum.dtype is torch.complex32
    assert_close(spectrum.cpu().cfloat(), torch.fft.rfft(x.float()), atol=0.01, rtol=0)
    assert_close(torch.fft.irfft(spectrum).cpu(), x, atol=0.005, rtol=0)


def test_a_sample_of_pytorchs_own_cases(backing):
    command = [sys.executable, "-m", "tests.device.opinfo", "--cases=300", "--samples=4"]
    command += ["--steps"] if backing.type == "cpu" else []
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0 and "300 of 300 cases pass" in done.stdout, done.stdout + done.stderr
