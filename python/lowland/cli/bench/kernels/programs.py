"""The benchmark's kernels, written as they would be for Ascend or a GPU."""

from typing import Any

import lowland.language
from lowland.jit import jit

tl: Any = lowland.language  # a kernel is compiled, not run, so Python's types do not describe it


@jit
def scaled_sum(out: Any, left: Any, right: Any, count: Any, scale: Any, STEP: tl.constexpr) -> None:
    index = tl.program_id(0) * STEP + tl.arange(0, STEP)
    inside = index < count
    addend = tl.load(right + index, inside).to(tl.float32) * scale
    tl.store(out + index, tl.load(left + index, inside) + addend, inside)


@jit
def gated_silu(out: Any, halves: Any, width: Any, STEP: tl.constexpr) -> None:
    token = tl.program_id(1)
    column = tl.program_id(0) * STEP + tl.arange(0, STEP)
    inside = column < width
    gates = halves + token * 2 * width + column
    gate = tl.load(gates, inside).to(tl.float32)
    tl.store(out + token * width + column, gate / (1 + tl.exp(-gate)) * tl.load(gates + width, inside), inside)


@jit
def softmax(out: Any, scores: Any, width: Any, scale: Any, PADDED: tl.constexpr) -> None:
    first = tl.program_id(0) * width
    column = tl.arange(0, PADDED)
    scaled = tl.load(scores + first + column, column < width, -float("inf")).to(tl.float32) * scale
    powers = tl.exp(scaled - tl.max(scaled))
    tl.store(out + first + column, powers * (1 / tl.sum(powers)), column < width)


@jit
def layer_norm(out: Any, x: Any, weight: Any, bias: Any, width: Any, epsilon: Any, PADDED: tl.constexpr) -> None:
    first = tl.program_id(0) * width
    column = tl.arange(0, PADDED)
    inside = column < width
    values = tl.load(x + first + column, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / width, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(out + first + column, normal * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


@jit
def rotary(out: Any, x: Any, table: Any, positions: Any, HEADS: tl.constexpr, PAIRS: tl.constexpr) -> None:
    token = tl.program_id(0)
    pair = tl.arange(0, PAIRS)
    angles = table + tl.load(positions + token) * 2 * PAIRS + pair
    cosine, sine = tl.load(angles)[None, :], tl.load(angles + PAIRS)[None, :]
    reals = (token * HEADS + tl.arange(0, HEADS))[:, None] * (2 * PAIRS) + pair[None, :]
    real, imaginary = tl.load(x + reals), tl.load(x + reals + PAIRS)
    tl.store(out + reals, real * cosine - imaginary * sine)
    tl.store(out + reals + PAIRS, real * sine + imaginary * cosine)


@jit
def token_log_probability(out: Any, logits: Any, tokens: Any, vocabulary: Any, STEP: tl.constexpr) -> None:
    row = tl.program_id(0)
    logits += row.to(tl.int64) * vocabulary
    peak, mass = -float("inf"), 0.0
    for block in range(tl.cdiv(vocabulary, STEP)):
        word = block * STEP + tl.arange(0, STEP)
        scores = tl.load(logits + word, word < vocabulary, -float("inf")).to(tl.float32)
        earlier_peak, peak = peak, tl.maximum(peak, tl.max(scores))
        mass = tl.sum(tl.exp(scores - peak)) + mass * tl.exp(earlier_peak - peak)
    tl.store(out + row, tl.load(logits + tl.load(tokens + row)) - peak - tl.log(mass))


@jit
def gather_rows(out: Any, table: Any, picks: Any, count: Any, GROUP: tl.constexpr, WIDTH: tl.constexpr) -> None:
    row = tl.program_id(0) * GROUP + tl.arange(0, GROUP)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    picked = tl.load(picks + row, row < count, 0)
    tl.store(out + row * WIDTH + column, tl.load(table + picked * WIDTH + column, row < count), row < count)


@jit
def transpose(out: Any, x: Any, height: Any, width: Any, SIDE: tl.constexpr) -> None:
    row = (tl.program_id(1) * SIDE + tl.arange(0, SIDE))[:, None]
    column = (tl.program_id(0) * SIDE + tl.arange(0, SIDE))[None, :]
    inside = (row < height) & (column < width)
    tl.store(out + column * height + row, tl.load(x + row * width + column, inside), inside)
