"""Kernels without a fault, for test_mutants.py to break. Each statement makes at most one access.

A kernel's decorator gives its grid and its tensors' lengths. M, N and K are sizes that B does not divide. A pair is a
tensor of integers below a limit; with a third item, of distinct ones.
"""

import triton.language as tl

B = tl.constexpr(8)
KERNELS = {}


def scalars(M, N, K):
    strides = {"row_stride": N, "column_stride": 1, "turned_stride": M, "deep_stride": K, "plane_stride": M * N}
    return {"M": M, "N": N, "K": K, **strides}


def right(grid, **tensors):
    return lambda function: KERNELS.setdefault(function.__name__, (function, grid, tensors))


@right("blocks(N)", x="N", y="N", out="N")
def add(x, y, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + i, mask=i < N)
    b = tl.load(y + i, mask=i < N)
    tl.store(out + i, a + b, mask=i < N)


@right("blocks(N)", x="N")
def scale_in_place(x, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    live = i < N
    a = tl.load(x + i, mask=live)
    tl.store(x + i, a * 3, mask=live)


@right("2", x="N", out="N")
def grid_stride_loop(x, out, N):
    for start in range(tl.program_id(0) * B, N, tl.num_programs(0) * B):
        i = start + tl.arange(0, B)
        a = tl.load(x + i, mask=i < N)
        tl.store(out + i, tl.maximum(a, 0.0), mask=i < N)


@right("blocks(N)", x="N", out="N")
def reverse(x, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + (N - 1 - i), mask=i < N)
    tl.store(out + i, a, mask=i < N)


@right("blocks(N)", x="N", out="N")
def stencil(x, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    left = tl.load(x + i - 1, mask=(i > 0) & (i < N))
    after = tl.load(x + i + 1, mask=i + 1 < N)
    tl.store(out + i, left + after, mask=i < N)


@right("blocks(N)", x="N", out="1")
def total(x, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + i, mask=i < N, other=0.0)
    tl.atomic_add(out, tl.sum(a))


@right("blocks(N)", x="N", out="1")
def largest(x, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + i, mask=i < N, other=0.0)
    tl.atomic_max(out, tl.max(a))


@right("blocks(N)", bins=("N", "5"), weights="N", out="5")
def weighted_histogram(bins, weights, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    chosen = tl.load(bins + i, mask=i < N)
    weight = tl.load(weights + i, mask=i < N)
    tl.atomic_add(out + chosen, weight, mask=i < N)


@right("blocks(N)", x="M", index=("N", "M"), out="N")
def gather(x, index, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    chosen = tl.load(index + i, mask=i < N)
    a = tl.load(x + chosen, mask=i < N)
    tl.store(out + i, a, mask=i < N)


@right("blocks(N)", x="N", index=("N", "N", "distinct"), out="N")
def scatter(x, index, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    chosen = tl.load(index + i, mask=i < N)
    a = tl.load(x + i, mask=i < N)
    tl.store(out + chosen, a, mask=i < N)


@right("blocks(M + N)", x="M", y="N", out="M + N")
def concatenate(x, y, out, M, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(tl.where(i < M, x + i, y + i - M), mask=i < M + N)
    tl.store(out + i, a, mask=i < M + N)


@right("blocks(N)", x="N", y="N", out="2 * N")
def interleave(x, y, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + i, mask=i < N)
    b = tl.load(y + i, mask=i < N)
    tl.store(out + 2 * i, a, mask=i < N)
    tl.store(out + 2 * i + 1, b, mask=i < N)


@right("M", x="M * N", out="M * N")
def softmax(x, out, N, row_stride, column_stride):
    j = tl.arange(0, 64)
    a = tl.load(x + tl.program_id(0) * row_stride + j * column_stride, mask=j < N, other=-100.0)
    weight = tl.exp(a - tl.max(a))
    tl.store(out + tl.program_id(0) * row_stride + j * column_stride, weight / tl.sum(weight), mask=j < N)


@right("M", x="M * N", gain="N", out="M * N")
def rms_norm(x, gain, out, N, row_stride, turned_stride):
    j = tl.arange(0, 64)
    a = tl.load(x + tl.program_id(0) * row_stride + j, mask=j < N)
    g = tl.load(gain + j, mask=j < N)
    tl.store(out + tl.program_id(0) * row_stride + j, a * g * tl.rsqrt(tl.sum(a * a) / N + 1), mask=j < N)


@right("M", x="M * N", out="M")
def row_sums_by_moving_pointers(x, out, N, row_stride, turned_stride):
    pointers = x + tl.program_id(0) * row_stride + tl.arange(0, B)
    sums = tl.zeros((B,), tl.float32)
    for start in range(0, N, B):
        sums += tl.load(pointers, mask=start + tl.arange(0, B) < N)
        pointers += B
    tl.store(out + tl.program_id(0), tl.sum(sums))


@right("blocks(M), blocks(N)", x="M * N", out="N")
def column_sums(x, out, M, N, row_stride, column_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.program_id(1) * B + tl.arange(0, B)
    a = tl.load(x + i * row_stride + j[None, :] * column_stride, mask=(i < M) & (j[None, :] < N))
    tl.atomic_add(out + j, tl.sum(a, 0), mask=j < N)


@right("blocks(M), blocks(N)", x="M * N", out="M * N")
def transpose(x, out, M, N, row_stride, turned_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    a = tl.load(x + i * row_stride + j, mask=(i < M) & (j < N))
    tl.store(out + j * turned_stride + i, a, mask=(i < M) & (j < N))


@right("blocks(M), blocks(N)", x="M", y="N", out="M * N")
def outer_product(x, y, out, M, N, row_stride, column_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    a = tl.load(x + i, mask=i < M)
    b = tl.load(y + j, mask=j < N)
    tl.store(out + i * row_stride + j * column_stride, a * b, mask=(i < M) & (j < N))


@right("blocks(M), blocks(N)", x="M * K", y="K * N", out="M * N")
def matmul(x, y, out, M, N, K, row_stride, deep_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    sums = tl.zeros((B, B), tl.float32)
    for start in range(0, K, B):
        k = start + tl.arange(0, B)
        a = tl.load(x + i * deep_stride + k[None, :], mask=(i < M) & (k[None, :] < K))
        b = tl.load(y + k[:, None] * row_stride + j, mask=(k[:, None] < K) & (j < N))
        sums = tl.dot(a, b, sums)
    tl.store(out + i * row_stride + j, sums, mask=(i < M) & (j < N))


@right("blocks(M), blocks(N), blocks(K)", x="M * K", y="K * N", out="M * N")
def split_matmul(x, y, out, M, N, K, row_stride, deep_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    k = tl.program_id(2) * B + tl.arange(0, B)
    a = tl.load(x + i * deep_stride + k[None, :], mask=(i < M) & (k[None, :] < K))
    b = tl.load(y + k[:, None] * row_stride + j, mask=(k[:, None] < K) & (j < N))
    tl.atomic_add(out + i * row_stride + j, tl.dot(a, b), mask=(i < M) & (j < N))


@right("blocks(M)", x="M * N", y="N", out="M")
def matrix_vector(x, y, out, M, N, row_stride, column_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)
    sums = tl.zeros((B,), tl.float32)
    j = 0
    while j < N:
        a = tl.load(x + i * row_stride + j * column_stride, mask=i < M)
        b = tl.load(y + j)
        sums += a * b
        j += 1
    tl.store(out + i, sums, mask=i < M)


@right("blocks(M), blocks(N)", x="M * N", out="M * N")
def block_pointers(x, out, M, N, row_stride, column_stride):
    corner = (tl.program_id(0) * B, tl.program_id(1) * B)
    source = tl.make_block_ptr(x, (M, N), (row_stride, column_stride), corner, (B, B), (1, 0))
    target = tl.make_block_ptr(out, (M, N), (row_stride, column_stride), corner, (B, B), (1, 0))
    a = tl.load(source, boundary_check=(0, 1))
    tl.store(target, -a, boundary_check=(0, 1))


@right("blocks(M * N)", x="M * N", bias="N", out="M * N")
def flat_index(x, bias, out, M, N, row_stride, turned_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + i // N * row_stride + i % N, mask=i < M * N)
    b = tl.load(bias + i % N)
    tl.store(out + i % N * turned_stride + i // N, a + b, mask=i < M * N)


@right("K", table="M * N", tokens=("K", "M"), out="K * N")
def embedding(table, tokens, out, N, row_stride, deep_stride):
    j = tl.arange(0, 64)
    token = tl.load(tokens + tl.program_id(0))
    a = tl.load(table + token * row_stride + j, mask=j < N)
    tl.store(out + tl.program_id(0) * row_stride + j, a, mask=j < N)


@right("K", gradient="K * N", tokens=("K", "3"), table="3 * N")
def embedding_gradient(gradient, tokens, table, N, row_stride, deep_stride):
    j = tl.arange(0, 64)
    token = tl.load(tokens + tl.program_id(0))
    a = tl.load(gradient + tl.program_id(0) * row_stride + j, mask=j < N)
    tl.atomic_add(table + token * row_stride + j, a, mask=j < N)


@right("blocks(M)", keys="M * N", slots=("M", "M", "distinct"), cache="M * N")
def write_cache(keys, slots, cache, M, N, row_stride, column_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    j = tl.arange(0, 64)[None, :]
    slot = tl.load(slots + i, mask=i < M)
    a = tl.load(keys + i * row_stride + j * column_stride, mask=(i < M) & (j < N))
    tl.store(cache + slot * row_stride + j * column_stride, a, mask=(i < M) & (j < N))


@right("M", x="M * N", out="M * N")
def running_sum(x, out, N, row_stride, turned_stride):
    carried = 0.0
    for start in range(0, N, B):
        j = start + tl.arange(0, B)
        a = tl.load(x + tl.program_id(0) * row_stride + j, mask=j < N)
        tl.store(out + tl.program_id(0) * row_stride + j, carried + tl.cumsum(a), mask=j < N)
        carried += tl.sum(a)


@right("M", x="M * 2 * N", angle="N")
def rotate_in_place(x, angle, N, row_stride, column_stride):
    j = tl.arange(0, 64)
    row = x + tl.program_id(0) * 2 * row_stride
    low = tl.load(row + j, mask=j < N)
    high = tl.load(row + N + j, mask=j < N)
    turn = tl.load(angle + j * column_stride, mask=j < N)
    tl.store(row + j, low - high * turn, mask=j < N)
    tl.store(row + N + j, high + low * turn, mask=j < N)


@right("blocks(N)", x="N", taps="3", out="N")
def convolve(x, taps, out, N):
    i = tl.program_id(0) * B + tl.arange(0, B)
    sums = tl.zeros((B,), tl.float32)
    for tap in tl.static_range(3):
        a = tl.load(x + i + tap, mask=i + tap < N)
        sums += a * tl.load(taps + tap)
    tl.store(out + i, sums, mask=i < N)


@right("blocks(M), 3", x="3 * M * N", out="3 * M")
def planes(x, out, M, N, plane_stride, row_stride):
    i = tl.program_id(0) * B + tl.arange(0, B)
    j = tl.arange(0, 64)[None, :]
    inside = (i[:, None] < M) & (j < N)
    a = tl.load(x + tl.program_id(1) * plane_stride + i[:, None] * row_stride + j, mask=inside)
    tl.store(out + tl.program_id(1) * M + i, tl.max(a, 1), mask=i < M)


@right("2 * N", x="N", out="N")
def early_return(x, out, N):
    i = tl.program_id(0)
    if not i < N:
        return
    a = tl.load(x + i)
    tl.store(out + i, a + 1)


@right("3", x="N", y="M", z="K", out="3")
def choose_a_tensor(x, y, z, out, M, N, K):
    if tl.program_id(0) < 1:
        source, length = x, N
    elif tl.program_id(0) < 2:
        source, length = y, M
    else:
        source, length = z, K
    j = tl.arange(0, 64)
    a = tl.load(source + j, mask=j < length)
    tl.store(out + tl.program_id(0), tl.sum(a))


@right("blocks(M)", q="M * B", k="N * B", v="N * B", out="M * B")
def attention(q, k, v, out, M, N):
    i = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    d = tl.arange(0, B)[None, :]
    query = tl.load(q + i * B + d, mask=i < M)
    mixed = tl.zeros((B, B), tl.float32)
    for start in range(0, N, B):
        j = start + tl.arange(0, B)[:, None]
        keys = tl.load(k + j * B + d, mask=j < N)
        values = tl.load(v + j * B + d, mask=j < N)
        mixed += tl.dot(tl.sigmoid(tl.dot(query, tl.trans(keys))), values)
    tl.store(out + i * B + d, mixed, mask=i < M)
