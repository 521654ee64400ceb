"""The data of the everyday kernels, and the same work in PyTorch."""

import torch
import triton
from torch import Tensor
from torch.nn import functional

from lowland.cli.bench.kernels import everyday_kernels as kernels
from lowland.cli.bench.kernels.case import Case, Data, launch


def head_norm(data: Data) -> Case:
    x, gain, out = data.random(32768 * data.size, 64), data.random(64), data.random(32768 * data.size, 64)
    return Case(
        launch(kernels.head_norm, (len(x),), out, x, gain, out, 1e-6, DIM=64, num_warps=1),
        lambda x, g: functional.rms_norm(x, (64,), g, 1e-6),
        (x, gain),
        data.tolerance,
    )


def merge_heads(data: Data) -> Case:
    length = 1000 * data.size
    x, bias, out = data.random(24, length, 80), data.random(1920), data.random(length, 1920)
    return Case(
        launch(
            kernels.merge_heads,
            (triton.cdiv(x.numel(), 1024),),
            out,
            x,
            bias,
            out,
            x.numel(),
            length,
            24,
            80,
            BLOCK=1024,
        ),
        lambda x, b: functional.gelu(x.transpose(0, 1).reshape(length, 1920) + b),
        (x, bias),
        data.tolerance,
    )


def column_sum(data: Data) -> Case:
    x, out = data.random(1000 * data.size, 4096), data.random(4096)
    return Case(
        launch(kernels.column_sum, (128,), out, x, out, len(x), 4096, BR=32, BC=32),
        lambda x: x.sum(0),
        (x,),
        data.tolerance,
    )


def embedding_backward(data: Data) -> Case:
    grad, out = data.random(2048 * data.size, 768), data.random(1024 * data.size, 768, dtype=torch.float32)
    ids = torch.randint(len(out), (len(grad),), device=data.device)

    def run() -> Tensor:
        kernels.embedding_backward[(len(grad),)](grad, ids, out.zero_(), 768, BLOCK=1024)
        return out

    return Case(run, lambda g, i: torch.zeros_like(out).index_add_(0, i, g.float()), (grad, ids), data.tolerance)


def norm_backward(data: Data) -> Case:
    rows = 1024 * data.size
    x, dy, gain, dx = data.random(rows, 1536), data.random(rows, 1536), data.random(1536), data.random(rows, 1536)
    rstd, dgain = data.random(rows, 1, dtype=torch.float32), data.random(rows // 16, 1536, dtype=torch.float32)

    def reference(x: Tensor, dy: Tensor, gain: Tensor, r: Tensor) -> Tensor:
        unit, d = x * r, dy * gain
        dgain.copy_((dy * unit).view(-1, 16, 1536).sum(1))
        return ((d - unit * (d * unit).mean(1, True) - d.mean(1, True)) * r).to(x.dtype)

    return Case(
        launch(
            kernels.norm_backward,
            (rows // 16,),
            dx,
            x,
            dy,
            gain,
            rstd,
            dx,
            dgain,
            rows,
            1536,
            EACH=16,
            BLOCK=2048,
            num_warps=8,
        ),
        reference,
        (x, dy, gain, rstd),
        data.tolerance,
    )


def cumsum(data: Data) -> Case:
    x, out = data.random(1024 * data.size, 2000), data.random(1024 * data.size, 2000)
    return Case(
        launch(kernels.cumsum, (len(x),), out, x, out, 2000, BLOCK=2048), lambda x: x.cumsum(1), (x,), data.tolerance
    )


def conv(data: Data) -> Case:
    x, w, out = (
        data.random(4 * data.size, 56, 56, 64),
        data.random(3, 3, 64, 64),
        data.random(4 * data.size, 56, 56, 64),
    )
    n = x.numel() // 64
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return Case(
        launch(kernels.conv, (triton.cdiv(n, 64),), out, x, w, out, n, 56, CIN=64, COUT=64, BM=64),
        lambda x, f: functional.conv2d(x.permute(0, 3, 1, 2), f, padding=1).permute(0, 2, 3, 1),
        (x, filters),
        data.tolerance,
    )


def int4_gemv(data: Data) -> Case:
    """Beside the same weights unpacked: packing should pay."""
    n, k = 2048 * data.size, 4096
    x, scales, out = data.random(k), data.random(n, k // 128, 1), data.random(n)
    packed = torch.randint(256, (n, k // 128, 64), device=data.device, dtype=torch.uint8)
    plain = ((torch.cat((packed & 15, packed >> 4), 2).float() - 8) * scales).view(n, k).to(data.dtype)
    return Case(
        launch(kernels.int4_gemv, (n // 16,), out, x, packed, scales, out, k, BN=16, GROUP=128),
        torch.mv,
        (plain, x),
        data.tolerance,
    )


def paged_decode(data: Data) -> Case:
    """Beside PyTorch's attention on the same keys laid out flat."""
    requests, pages = 4 * data.size, 32
    q, out = data.random(requests, 16, 1, 128), data.random(requests, 16, 1, 128)
    k, v = data.random(requests * pages, 4, 32, 128), data.random(requests * pages, 4, 32, 128)
    table = torch.randperm(requests * pages, device=data.device).view(requests, pages)
    flat = [t[table].transpose(1, 2).reshape(requests, 4, pages * 32, 128) for t in (k, v)]
    return Case(
        launch(
            kernels.paged_decode,
            (requests, 16),
            out,
            q,
            k,
            v,
            table,
            out,
            pages,
            128**-0.5,
            HEADS=16,
            SHARE=4,
            PAGE=32,
            DIM=128,
        ),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        (q, *flat),
        data.tolerance,
    )


def experts(data: Data) -> Case:
    count, each, n, k = 8, 64 * data.size, 768, 1024
    x, w, out = data.random(count * each, k), data.random(count, n, k), data.random(count * each, n)
    order = torch.randperm(count * each, device=data.device)
    expert_of_block = torch.arange(count, device=data.device).repeat_interleave(each // 64)

    def reference(x: Tensor, w: Tensor, order: Tensor) -> Tensor:
        y = torch.bmm(x[order].view(count, each, k), w.mT).view(-1, n)
        return torch.empty_like(y).index_copy_(0, order, y)

    return Case(
        launch(
            kernels.experts, (len(x) // 64, n // 64), out, x, w, order, expert_of_block, out, n, k, BM=64, BN=64, BK=32
        ),
        reference,
        (x, w, order),
        data.tolerance,
    )


def small_bmm(data: Data) -> Case:
    a, b, out = (
        data.random(1024 * data.size, 16, 64),
        data.random(1024 * data.size, 64, 16),
        data.random(1024 * data.size, 16, 16),
    )
    return Case(
        launch(kernels.small_bmm, (len(a),), out, a, b, out, M=16, K=64, num_warps=1), torch.bmm, (a, b), data.tolerance
    )


def attention_backward(data: Data) -> Case:
    heads, length = 4 * data.size, 2048 if data.on_gpu else 512
    q, k, v, do, dk = (data.random(heads, length, 64) for _ in range(5))
    lse = (q.float() @ k.float().mT / 8).logsumexp(2, True)
    delta = data.random(heads, length, 1, dtype=torch.float32)

    def reference(q: Tensor, k: Tensor, v: Tensor, do: Tensor, lse: Tensor, delta: Tensor) -> Tensor:
        slope = (q @ k.mT / 8 - lse).exp() * (do @ v.mT - delta)
        return slope.to(q.dtype).mT @ q / 8

    return Case(
        launch(
            kernels.attention_backward,
            (length // 64, heads),
            dk,
            q,
            k,
            v,
            do,
            lse,
            delta,
            dk,
            length,
            0.125,
            DIM=64,
            B=64,
        ),
        reference,
        (q, k, v, do, lse, delta),
        data.tolerance,
    )


def _edge_matmul(data: Data, clamp: bool) -> Case:
    m, n, k = (4000, 4096, 4096) if data.on_gpu else (1000 * data.scale, 1024, 1024)
    a, b, out = data.random(m, k), data.random(k, n), data.random(m, n)
    return Case(
        launch(
            kernels.edge_matmul,
            (triton.cdiv(m, 128) * n // 256,),
            out,
            a,
            b,
            out,
            m,
            n,
            k,
            CLAMP=clamp,
            BM=128,
            BN=256,
            BK=64,
            num_warps=8,
            num_stages=3,
        ),
        torch.matmul,
        (a, b),
        data.tolerance,
    )


def wrapped_matmul(data: Data) -> Case:
    return _edge_matmul(data, False)


def clamped_matmul(data: Data) -> Case:
    return _edge_matmul(data, True)


def loose_norm(data: Data) -> Case:
    x, out = data.random(4096 * data.size, 256), data.random(4096 * data.size, 256)
    return Case(
        launch(kernels.loose_norm, (len(x),), out, x, out, COLS=256, BLOCK=1024),
        lambda x: functional.rms_norm(x, (256,), eps=1e-6),
        (x,),
        data.tolerance,
    )


def merge_splits(data: Data) -> Case:
    parts, weights, out = (
        data.random(256 * data.size, 128, 64),
        data.random(256 * data.size, 128, 1, dtype=torch.float32),
        data.random(256 * data.size, 64),
    )
    return Case(
        launch(kernels.merge_splits, (len(parts),), out, parts, weights, out, 128, DIM=64),
        lambda p, w: (p * w.softmax(1)).sum(1).to(p.dtype),
        (parts, weights),
        data.tolerance,
    )


BUILDERS = (
    head_norm,
    merge_heads,
    column_sum,
    embedding_backward,
    norm_backward,
    cumsum,
    conv,
    int4_gemv,
    paged_decode,
    experts,
    small_bmm,
    attention_backward,
    wrapped_matmul,
    clamped_matmul,
    loose_norm,
    merge_splits,
)
