"""The data of the tuned kernels, and the same work in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional

from lowland.cli.bench.kernels import tuned_kernels as kernels
from lowland.cli.bench.kernels.case import Case, Data, launch


def _flat(data: Data, kernel: Any, reference: Callable[..., Tensor]) -> Case:
    n = data.rows * 4096 - 7
    a, b, out = data.random(n), data.random(n), data.random(n)
    return Case(
        launch(kernel, (triton.cdiv(n, 1024),), out, a, b, out, n, BLOCK=1024),
        reference,
        (a, b),
        data.tolerance,
        3 * out.nbytes,
    )


def add(data: Data) -> Case:
    return _flat(data, kernels.add, lambda a, b: a + b)


def swiglu(data: Data) -> Case:
    return _flat(data, kernels.swiglu, lambda g, u: functional.silu(g) * u)


def softmax(data: Data) -> Case:
    x, out = data.random(data.rows, 4000), data.random(data.rows, 4000)
    return Case(
        launch(kernels.softmax, (data.rows,), out, x, out, 4000, BLOCK=4096),
        lambda x: torch.softmax(x, 1),
        (x,),
        data.tolerance,
        2 * out.nbytes,
    )


def rmsnorm(data: Data) -> Case:
    x, residual, gain, out = (
        data.random(data.rows, 3584),
        data.random(data.rows, 3584),
        data.random(3584),
        data.random(data.rows, 3584),
    )
    return Case(
        launch(kernels.rmsnorm, (data.rows,), out, x, residual, gain, out, 3584, 1e-6, BLOCK=4096),
        lambda x, r, g: functional.rms_norm(x + r, (3584,), g, 1e-6),
        (x, residual, gain),
        data.tolerance,
        3 * out.nbytes,
    )


def rope(data: Data) -> Case:
    x, out = data.random(data.rows, 32, 128), data.random(data.rows, 32, 128)
    angle = data.random(data.rows, 1, 64, dtype=torch.float32)
    cos, sin = angle.cos(), angle.sin()

    def reference(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
        low, high = x[..., :64], x[..., 64:]
        return torch.cat((low * c - high * s, high * c + low * s), -1).to(x.dtype)

    return Case(
        launch(kernels.rope, (data.rows,), out, x, cos, sin, out, HEADS=32, HALF=64),
        reference,
        (x, cos, sin),
        data.tolerance,
        2 * out.nbytes,
    )


def cross_entropy(data: Data) -> Case:
    count, vocab = data.rows // 8, 50257
    logits, out = data.random(count, vocab), data.random(count, dtype=torch.float32)
    labels = torch.randint(vocab, (count,), device=data.device)
    return Case(
        launch(kernels.cross_entropy, (count,), out, logits, labels, out, vocab, BLOCK=4096),
        lambda x, y: functional.cross_entropy(x, y, reduction="none"),
        (logits, labels),
        data.tolerance,
        logits.nbytes,
    )


def gather_pages(data: Data) -> Case:
    pool, out = data.random(8, data.rows, 1024), data.random(8, data.rows // 2, 1024)
    slots = torch.randperm(data.rows, device=data.device)[: data.rows // 2]
    layers = torch.tensor([layer.data_ptr() for layer in pool], dtype=torch.int64, device=data.device)
    return Case(
        launch(kernels.gather_pages, (data.rows // 8, 8), out, layers, slots, out, data.rows // 2, WIDTH=1024, ROWS=4),
        lambda pool, slots: pool.index_select(1, slots),
        (pool, slots),
        0.0,
        2 * out.nbytes,
    )


def transpose(data: Data) -> Case:
    x, out = data.random(data.rows, 4000), data.random(4000, data.rows)
    return Case(
        launch(kernels.transpose, (data.rows // 64, triton.cdiv(4000, 64)), out, x, out, data.rows, 4000, TILE=64),
        lambda x: x.t().contiguous(),
        (x,),
        0.0,
        2 * out.nbytes,
    )


def matmul(data: Data) -> Case:
    n = 4096 if data.on_gpu else 1024
    a, b, out = data.random(n, n), data.random(n, n), data.random(n, n)
    wide = 256 if data.on_gpu else 128
    return Case(
        launch(
            kernels.matmul,
            (n // 128, n // wide),
            out,
            a,
            b,
            out,
            n,
            n,
            n,
            BM=128,
            BN=wide,
            BK=64,
            num_warps=8,
            num_stages=3,
        ),
        torch.matmul,
        (a, b),
        data.tolerance,
    )


def attention(data: Data) -> Case:
    heads, length = (32, 4096) if data.on_gpu else (4, 1024)
    q, k, v, out = (data.random(1, heads, length, 128) for _ in range(4))
    return Case(
        launch(
            kernels.attention,
            (length // 128, heads),
            out,
            q,
            k,
            v,
            out,
            length,
            128**-0.5,
            DIM=128,
            BM=128,
            BN=64,
            num_warps=8,
            num_stages=3,
        ),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        (q, k, v),
        data.tolerance,
    )


BUILDERS = (add, swiglu, softmax, rmsnorm, rope, cross_entropy, gather_pages, transpose, matmul, attention)
