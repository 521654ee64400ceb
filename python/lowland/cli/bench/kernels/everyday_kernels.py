"""One kernel for each kind that libraries of kernels are made of, as their authors write them."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def head_norm(x: tl.tensor, gain: tl.tensor, out: tl.tensor, eps: tl.tensor, DIM: tl.constexpr) -> None:
    """Many programs, each with one narrow row."""
    j = tl.arange(0, DIM)
    row = tl.load(x + tl.program_id(0) * DIM + j).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / DIM + eps)
    tl.store(out + tl.program_id(0) * DIM + j, row * scale * tl.load(gain + j))


@triton.jit
def merge_heads(
    x: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    length: tl.tensor,
    heads: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A flat index taken apart by sizes known only at run time, as generated kernels do."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    d, head, token = i % dim, i // dim % heads, i // (dim * heads)
    value = tl.load(x + (head * length + token) * dim + d, mask=live).to(tl.float32)
    value += tl.load(bias + i % (dim * heads), mask=live)
    tl.store(out + i, 0.5 * value * (1 + tl.erf(value * 0.7071067811865476)), mask=live)


@triton.jit
def column_sum(
    x: tl.tensor, out: tl.tensor, rows: tl.tensor, cols: tl.tensor, BR: tl.constexpr, BC: tl.constexpr
) -> None:
    """A strip of columns walked down the rows."""
    j = tl.program_id(0) * BC + tl.arange(0, BC)
    total = tl.zeros((BR, BC), tl.float32)
    for start in range(0, rows, BR):
        i = start + tl.arange(0, BR)
        total += tl.load(x + i[:, None] * cols + j[None, :], mask=(i[:, None] < rows) & (j[None, :] < cols), other=0.0)
    tl.store(out + j, tl.sum(total, 0), mask=j < cols)


@triton.jit
def embedding_backward(grad: tl.tensor, ids: tl.tensor, out: tl.tensor, dim: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Rows of atomic sums."""
    j = tl.arange(0, BLOCK)
    row = tl.load(grad + tl.program_id(0) * dim + j, mask=j < dim).to(tl.float32)
    tl.atomic_add(out + tl.load(ids + tl.program_id(0)) * dim + j, row, mask=j < dim)


@triton.jit
def norm_backward(
    x: tl.tensor,
    dy: tl.tensor,
    gain: tl.tensor,
    rstd: tl.tensor,
    dx: tl.tensor,
    dgain: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    EACH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A backward pass: several reductions a row, and sums carried over rows."""
    j = tl.arange(0, BLOCK)
    live = j < cols
    g = tl.load(gain + j, mask=live, other=0.0).to(tl.float32)
    carried = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0) * EACH, tl.minimum((tl.program_id(0) + 1) * EACH, rows)):
        r = tl.load(rstd + row)
        unit = tl.load(x + row * cols + j, mask=live, other=0.0).to(tl.float32) * r
        d = tl.load(dy + row * cols + j, mask=live, other=0.0).to(tl.float32)
        carried += d * unit
        d *= g
        tl.store(dx + row * cols + j, (d - unit * tl.sum(d * unit, 0) / cols - tl.sum(d, 0) / cols) * r, mask=live)
    tl.store(dgain + tl.program_id(0) * cols + j, carried, mask=live)


@triton.jit
def cumsum(x: tl.tensor, out: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    """A scan along rows."""
    j = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + j
    tl.store(out + at, tl.cumsum(tl.load(x + at, mask=j < cols, other=0.0).to(tl.float32), 0), mask=j < cols)


@triton.jit
def conv(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    side: tl.tensor,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """A product whose left side is gathered through computed coordinates (channels last, 3 x 3, padded)."""
    p = tl.program_id(0) * BM + tl.arange(0, BM)
    col, row, image = p % side, p // side % side, p // (side * side)
    c, o = tl.arange(0, CIN), tl.arange(0, COUT)
    total = tl.zeros((BM, COUT), tl.float32)
    for tap in range(9):
        r, s = row + tap // 3 - 1, col + tap % 3 - 1
        inside = (p < n) & (r >= 0) & (r < side) & (s >= 0) & (s < side)
        left = tl.load(x + ((image * side + r) * side + s)[:, None] * CIN + c[None, :], mask=inside[:, None], other=0.0)
        total = tl.dot(left, tl.load(w + (tap * CIN + c[:, None]) * COUT + o[None, :]), total)
    tl.store(out + p[:, None] * COUT + o[None, :], total, mask=p[:, None] < n)


@triton.jit
def int4_gemv(
    x: tl.tensor,
    packed: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    k: tl.tensor,
    BN: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Packed 4-bit weights against one row."""
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    p = tl.arange(0, GROUP // 2)
    total = tl.zeros((BN,), tl.float32)
    for group in range(k // GROUP):
        both = tl.load(packed + n[:, None] * (k // 2) + group * (GROUP // 2) + p[None, :])
        low = tl.load(x + group * GROUP + p).to(tl.float32)
        high = tl.load(x + group * GROUP + GROUP // 2 + p).to(tl.float32)
        part = ((both & 15).to(tl.float32) - 8) * low[None, :] + ((both >> 4).to(tl.float32) - 8) * high[None, :]
        total += tl.sum(part, 1) * tl.load(scales + n * (k // GROUP) + group)
    tl.store(out + n, total)


@triton.jit
def paged_decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    pages: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    SHARE: tl.constexpr,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """Decoding: one query a head against pages of keys and values."""
    request, head = tl.program_id(0), tl.program_id(1)
    d, t = tl.arange(0, DIM), tl.arange(0, PAGE)
    query = tl.load(q + (request * HEADS + head) * DIM + d).to(tl.float32) * scale
    top, total, mixed = float("-inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for index in range(pages):
        page = tl.load(table + request * pages + index)
        at = ((page * (HEADS // SHARE) + head // SHARE) * PAGE + t[:, None]) * DIM + d[None, :]
        score = tl.sum(tl.load(k + at).to(tl.float32) * query[None, :], 1)
        new_top = tl.maximum(top, tl.max(score, 0))
        weight, fade = tl.exp(score - new_top), tl.exp(top - new_top)
        total = total * fade + tl.sum(weight, 0)
        mixed = mixed * fade + tl.sum(weight[:, None] * tl.load(v + at).to(tl.float32), 0)
        top = new_top
    tl.store(out + (request * HEADS + head) * DIM + d, mixed / total)


@triton.jit
def experts(
    x: tl.tensor,
    w: tl.tensor,
    order: tl.tensor,
    expert_of_block: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Mixture of experts: gathered rows against the transposed weights of the block's expert."""
    token = tl.load(order + tl.program_id(0) * BM + tl.arange(0, BM))
    j = tl.program_id(1) * BN + tl.arange(0, BN)
    p = tl.arange(0, BK)
    left = x + token[:, None] * k + p[None, :]
    right = w + tl.load(expert_of_block + tl.program_id(0)) * n * k + j[None, :] * k + p[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, k, BK):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += BK
        right += BK
    tl.store(out + token[:, None] * n + j[None, :], total)


@triton.jit
def small_bmm(a: tl.tensor, b: tl.tensor, out: tl.tensor, M: tl.constexpr, K: tl.constexpr) -> None:
    """Many small products."""
    i, p = tl.arange(0, M), tl.arange(0, K)
    left = tl.load(a + tl.program_id(0) * M * K + i[:, None] * K + p[None, :])
    right = tl.load(b + tl.program_id(0) * M * K + p[:, None] * M + i[None, :])
    tl.store(out + tl.program_id(0) * M * M + i[:, None] * M + i[None, :], tl.dot(left, right))


@triton.jit
def attention_backward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    do: tl.tensor,
    lse: tl.tensor,
    delta: tl.tensor,
    dk: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """Several products a step, with transposed operands: the keys' gradient in attention."""
    head = tl.program_id(1) * length
    d = tl.arange(0, DIM)
    mine = (head + tl.program_id(0) * B + tl.arange(0, B))[:, None] * DIM + d[None, :]
    key, value = tl.load(k + mine), tl.load(v + mine)
    total = tl.zeros((B, DIM), tl.float32)
    for start in range(0, length, B):
        i = head + start + tl.arange(0, B)
        query, grad = tl.load(q + i[:, None] * DIM + d[None, :]), tl.load(do + i[:, None] * DIM + d[None, :])
        weight = tl.exp(tl.dot(query, tl.trans(key)) * scale - tl.load(lse + i)[:, None])
        slope = weight * (tl.dot(grad, tl.trans(value)) - tl.load(delta + i)[:, None])
        total = tl.dot(tl.trans(slope.to(query.dtype)), query, total)
    tl.store(dk + mine, total * scale)


@triton.jit
def edge_matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    CLAMP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """The commonest product: edges kept in range by wrapping or clamping the index, not by a mask."""
    across = tl.cdiv(n, BN)
    i = tl.program_id(0) // across * BM + tl.arange(0, BM)
    j = tl.program_id(0) % across * BN + tl.arange(0, BN)
    if CLAMP:
        safe_i = tl.max_contiguous(tl.multiple_of(tl.where(i < m, i, 0), BM), BM)
        safe_j = tl.max_contiguous(tl.multiple_of(tl.where(j < n, j, 0), BN), BN)
    else:
        safe_i, safe_j = i % m, j % n
    p = tl.arange(0, BK)
    left, right = a + safe_i[:, None] * k + p[None, :], b + p[:, None] * n + safe_j[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for left_over in range(k, 0, -BK):
        total = tl.dot(
            tl.load(left, mask=p[None, :] < left_over, other=0.0),
            tl.load(right, mask=p[:, None] < left_over, other=0.0),
            total,
        )
        left += BK
        right += BK * n
    tl.store(out + i[:, None] * n + j[None, :], total, mask=(i[:, None] < m) & (j[None, :] < n))


@triton.jit
def loose_norm(x: tl.tensor, out: tl.tensor, COLS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """A block far wider than its row, read twice, and a library call with a constant argument."""
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, COLS, BLOCK):
        j = start + tl.arange(0, BLOCK)
        squares += libdevice.pow(tl.load(x + tl.program_id(0) * COLS + j, mask=j < COLS, other=0.0).to(tl.float32), 2)
    scale = tl.rsqrt(tl.sum(squares, 0) / COLS + 1e-6)
    for start in range(0, COLS, BLOCK):
        j = start + tl.arange(0, BLOCK)
        at = tl.program_id(0) * COLS + j
        tl.store(out + at, tl.load(x + at, mask=j < COLS) * scale, mask=j < COLS)


@triton.jit
def merge_splits(parts: tl.tensor, weights: tl.tensor, out: tl.tensor, splits: tl.tensor, DIM: tl.constexpr) -> None:
    """A serial loop of small loads, where latency is everything."""
    d = tl.arange(0, DIM)
    top, total, mixed = float("-inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for split in range(tl.program_id(0) * splits, (tl.program_id(0) + 1) * splits):
        weight = tl.load(weights + split)
        new_top = tl.maximum(top, weight)
        fade, share = tl.exp(top - new_top), tl.exp(weight - new_top)
        mixed = mixed * fade + share * tl.load(parts + split * DIM + d)
        total, top = total * fade + share, new_top
    tl.store(out + tl.program_id(0) * DIM + d, mixed / total)
