"""Ten kernels of an LLM, in plain Triton. The compiler was tuned on them."""

import triton
import triton.language as tl


@triton.jit
def add(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    tl.store(out + i, tl.load(a + i, mask=live) + tl.load(b + i, mask=live), mask=live)


@triton.jit
def swiglu(gate: tl.tensor, up: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    g = tl.load(gate + i, mask=live).to(tl.float32)
    u = tl.load(up + i, mask=live).to(tl.float32)
    tl.store(out + i, g * tl.sigmoid(g) * u, mask=live)


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    j = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + j
    row = tl.load(x + at, mask=j < cols, other=float("-inf")).to(tl.float32)
    weight = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weight / tl.sum(weight, 0), mask=j < cols)


@triton.jit
def rmsnorm(
    x: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    cols: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    j = tl.arange(0, BLOCK)
    live = j < cols
    at = tl.program_id(0) * cols + j
    row = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
    row += tl.load(residual + at, mask=live, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / cols + eps)
    tl.store(out + at, row * scale * tl.load(gain + j, mask=live), mask=live)


@triton.jit
def rope(x: tl.tensor, cos: tl.tensor, sin: tl.tensor, out: tl.tensor, HEADS: tl.constexpr, HALF: tl.constexpr) -> None:
    token = tl.program_id(0)
    j = tl.arange(0, HALF)[None, :]
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + j
    c = tl.load(cos + token * HALF + j)
    s = tl.load(sin + token * HALF + j)
    low = tl.load(x + at).to(tl.float32)
    high = tl.load(x + at + HALF).to(tl.float32)
    tl.store(out + at, low * c - high * s)
    tl.store(out + at + HALF, high * c + low * s)


@triton.jit
def cross_entropy(logits: tl.tensor, labels: tl.tensor, out: tl.tensor, vocab: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = logits + tl.program_id(0).to(tl.int64) * vocab
    top = float("-inf")
    total = 0.0
    for start in range(0, vocab, BLOCK):
        j = start + tl.arange(0, BLOCK)
        part = tl.load(row + j, mask=j < vocab, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(part, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(part - new_top), 0)
        top = new_top
    chosen = tl.load(row + tl.load(labels + tl.program_id(0))).to(tl.float32)
    tl.store(out + tl.program_id(0), top + tl.log(total) - chosen)


@triton.jit
def gather_pages(
    layers: tl.tensor, slots: tl.tensor, out: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> None:
    layer = tl.program_id(1)
    base = tl.load(layers + layer).to(tl.pointer_type(out.dtype.element_ty))
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = r < count
    slot = tl.load(slots + r, mask=live, other=0)
    j = tl.arange(0, WIDTH)[None, :]
    rows = tl.load(base + slot[:, None] * WIDTH + j, mask=live[:, None])
    tl.store(out + (layer * count + r[:, None]) * WIDTH + j, rows, mask=live[:, None])


@triton.jit
def transpose(x: tl.tensor, out: tl.tensor, rows: tl.tensor, cols: tl.tensor, TILE: tl.constexpr) -> None:
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    live = (i < rows) & (j < cols)
    tl.store(out + j * rows + i, tl.load(x + i * cols + j, mask=live), mask=live)


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        p = start + tl.arange(0, BK)
        left = tl.load(a + i * k + p[None, :], mask=(i < m) & (p[None, :] < k), other=0.0)
        right = tl.load(b + p[:, None] * n + j, mask=(p[:, None] < k) & (j < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + i * n + j, total, mask=(i < m) & (j < n))


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    head = tl.program_id(1) * length * DIM
    i = tl.program_id(0) * BM + tl.arange(0, BM)
    d = tl.arange(0, DIM)
    query = tl.load(q + head + i[:, None] * DIM + d[None, :])
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    mixed = tl.zeros((BM, DIM), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        j = start + tl.arange(0, BN)
        at = head + j[:, None] * DIM + d[None, :]
        score = tl.dot(query, tl.trans(tl.load(k + at))) * scale
        score = tl.where(i[:, None] >= j[None, :], score, float("-inf"))
        new_top = tl.maximum(top, tl.max(score, 1))
        weight = tl.exp(score - new_top[:, None])
        fade = tl.exp(top - new_top)
        total = total * fade + tl.sum(weight, 1)
        mixed = tl.dot(weight.to(query.dtype), tl.load(v + at), mixed * fade[:, None])
        top = new_top
    tl.store(out + head + i[:, None] * DIM + d[None, :], mixed / total[:, None])
