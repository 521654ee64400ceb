"""Inline PTX. The expected values are worked out on Python's integers, or by PyTorch."""

import math
import random
import re

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from lowland.language.ptx import machine

ALL = 0xFFFFFFFF
EXACTLY = {"rtol": 0, "atol": 0}
EDGES = torch.tensor([0.0, -0.0, 0.25, 0.3, -0.75, 1.5, 2.5, -2.5, 3.5, 5.0, 500, -1e5, 3e9, 1e-40, math.inf, math.nan])


def assembly(text, constraints, dtype, pack=1):
    return lambda *tiles: tl.inline_asm_elementwise(text, constraints, tiles, dtype, True, pack)


def signed(word):
    return (word & ALL) - ((word & 1 << 31) << 1)


def byte(word, place):
    return word >> 8 * place & 255


def permuted(a, b, c):
    bytes_ = [(byte(b << 32 | a, c >> 4 * place & 7), c >> 4 * place & 8) for place in range(4)]
    return sum((255 * (each >> 7) if signs else each) << 8 * place for place, (each, signs) in enumerate(bytes_))


def field(a, b, c, is_signed):
    start, length = b & 255, c & 255
    fill = is_signed and length and a >> min(start + length - 1, 31) & 1
    return sum((a >> start + i & 1 if i < length and start + i < 32 else fill) << i for i in range(32))


ON_WORDS = {
    "add.sat.s32 $0, $1, $2;": lambda a, b, c: max(-(2**31), min(signed(a) + signed(b), 2**31 - 1)),
    "sub.u32 $0, $1, -0x10;": lambda a, b, c: a + 16,
    "mul.hi.s32 $0, $1, $2;": lambda a, b, c: signed(a) * signed(b) >> 32,
    "mad.hi.u32 $0, $1, $2, $3;": lambda a, b, c: (a * b >> 32) + c,
    "mad.lo.s32 $0, $1, $2, $3;": lambda a, b, c: a * b + c,
    ".reg .b64 w; mul.wide.s32 w, $1, $2; mov.b64 {_, $0}, w;": lambda a, b, c: signed(a) * signed(b) >> 32,
    "rem.u32 $0, $1, 010;": lambda a, b, c: a % 8,
    "min.s32 $0, $1, $2;": lambda a, b, c: min(signed(a), signed(b)),
    "max.u32 $0, $1, $2;": lambda a, b, c: max(a, b),
    "sad.u32 $0, $1, $2, $3;": lambda a, b, c: abs(a - b) + c,
    "shl.b32 $0, $1, $2;": lambda a, b, c: a << min(b, 32),
    "shr.u32 $0, $1, $2;": lambda a, b, c: a >> b,
    "shr.s32 $0, $1, $2;": lambda a, b, c: signed(a) >> b,
    "shf.l.wrap.b32 $0, $1, $2, $3;": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 $0, $1, $2, $3;": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "popc.b32 $0, $1;": lambda a, b, c: a.bit_count(),
    "clz.b32 $0, $1;": lambda a, b, c: 32 - a.bit_length(),
    "brev.b32 $0, $1;": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "bfind.s32 $0, $1;": lambda a, b, c: (a ^ ALL if a >> 31 else a).bit_length() - 1,
    "bfe.u32 $0, $1, $2, $3;": lambda a, b, c: field(a, b, c, False),
    "bfe.s32 $0, $1, $2, $3;": lambda a, b, c: field(a, b, c, True),
    "bfi.b32 $0, $1, $2, $3, 5;": lambda a, b, c: b & ~(31 << c % 256) | (a & 31) << c % 256,
    "prmt.b32 $0, $1, $2, $3;": permuted,
    "lop3.b32 $0, $1, $2, $3, 0xEA;": lambda a, b, c: a & b | c,
    "lop3.b32 $0, $1, $2, $3, 0x1A;": lambda a, b, c: (a & b | c) ^ a,
    "dp4a.u32.s32 $0, $1, $2, $3;": lambda a, b, c: c + sum(byte(a, i) * ((byte(b, i) ^ 128) - 128) for i in range(4)),
    "cvt.s32.s8 $0, $1;": lambda a, b, c: (a & 255 ^ 128) - 128,
    "cvt.sat.s8.s32 $0, $1;": lambda a, b, c: max(-128, min(signed(a), 127)),
    "set.lo.u32.u32 $0, $1, $2;": lambda a, b, c: -(a < b),
    "{.reg .pred p; setp.lt.s32 p, $1, $2; mov.b32 $0, $3; @!p not.b32 $0, $0;}": lambda a, b, c: (
        c if signed(a) < signed(b) else ~c
    ),
    ".reg .pred %p<2>; setp.eq.b32 %p0, $1, $2; setp.hi.or.u32 %p1, $1, $3, %p0; selp.b32 $0, 1, $2, %p1;": (
        lambda a, b, c: 1 if a == b or a > c else b
    ),
    "{.reg .b32 t; mov.b32 t, $1; {.reg .b32 t; mov.b32 t, $2;} /* ; */ xor.b32 $0, t, ${3}; // }\r\n}": (
        lambda a, b, c: a ^ c
    ),
    ".reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, $1; mov.b32 $0, {b3, b2, b1, b0};": lambda a, b, c: int.from_bytes(
        a.to_bytes(4, "little")
    ),
}


def every_instruction(*words):
    results = [assembly(text, "=r,r,r,r", tl.int32)(*words)[None] for text in ON_WORDS]
    for result in results[1:]:
        results[0] = tl.cat(results[0], result)
    return results[0]


def test_integer_and_bit_instructions(check):
    draw = random.Random(0)
    edges = [0, 1, 31, 32, 2**31, 2**31 - 1, ALL]
    rows = [
        [draw.choice([draw.getrandbits(32), draw.randrange(40), draw.choice(edges)]) for _ in "abc"] for _ in range(500)
    ]
    words = torch.tensor([list(map(signed, row)) for row in rows], dtype=torch.int32).T
    want = torch.tensor([[signed(model(*row)) for row in rows] for model in ON_WORDS.values()], dtype=torch.int32)
    check(every_instruction, *words, want=want)


def flush(x):
    return torch.where(x.abs() < 2.0**-126, x * 0, x)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("mul.rn.f32 $0, $1, $2; sub.rn.f32 $0, $0, 0f3F800000;", lambda a, b: a * b - 1),
        ("fma.rn.f32 $0, $1, $2, -1.5;", lambda a, b: (a.double() * b - 1.5).float()),
        ("add.rp.f32 $0, 1.0, 1e-30;", lambda a, b: torch.full_like(a, 1 + 2**-23)),
        ("cvt.rm.f32.s32 $0, -16777217;", lambda a, b: torch.full_like(a, -16777218)),
        ("add.ftz.f32 $0, $1, $2;", lambda a, b: flush(flush(a) + flush(b))),
        ("add.sat.f32 $0, $1, $2;", lambda a, b: (a + b).nan_to_num(0).clamp(0, 1)),
        ("neg.f32 $0, $1; div.full.f32 $0, $2, $0;", lambda a, b: b / -a),
        ("max.NaN.f32 $0, $1, $2;", torch.maximum),
        ("min.f32 $0, $1, $2;", torch.fmin),
        ("max.f32 $0, 0f80000000, 0.0; rcp.rn.f32 $0, $0;", lambda a, b: torch.full_like(a, math.inf)),
        ("copysign.f32 $0, $1, 2.0;", lambda a, b: torch.full_like(a, 2).copysign(a)),
        ("set.ne.f32.f32 $0, $1, $2;", lambda a, b: ((a < b) | (a > b)).float()),
        ("set.geu.f32.f32 $0, $1, $2;", lambda a, b: (~(a < b)).float()),
        ("cvt.rmi.f32.f32 $0, $1;", lambda a, b: a.floor()),
        (
            ".reg .b16 h; cvt.rn.satfinite.f16.f32 h, $1; cvt.f32.f16 $0, h;",
            lambda a, b: a.clamp(-65504, 65504).half().float(),
        ),
        (".reg .b64 p; mov.b64 p, {$1, $2}; mul.f32x2 p, p, p; mov.b64 {_, $0}, p;", lambda a, b: b * b),
    ],
)
def test_float_instructions(check, text, model):
    a, b = torch.cartesian_prod(EDGES, EDGES).T
    check(assembly(text, "=f,f,f", tl.float32), a, b, want=model(a, b), **EXACTLY)


@pytest.mark.parametrize(
    ("name", "function"),
    [(name, getattr(torch, name)) for name in ("tanh", "sin", "cos", "sqrt", "rsqrt")]
    + [("ex2", torch.exp2), ("lg2", torch.log2), ("rcp", torch.reciprocal)],
)
def test_an_approximation_is_its_function(check, name, function):
    x = torch.tensor([0.3, 1.7, 9.0])
    check(assembly(f"{name}.approx.ftz.f32 $0, $1;", "=f,f", tl.float32), x, want=function(x))


def test_floats_become_integers_by_saturating(check):
    want = EDGES.double().nan_to_num(0).round().clamp(-(2**31), 2**31 - 1).int()
    check(assembly("cvt.rni.s32.f32 $0, $1;", "=r,f", tl.int32), EDGES, want=want)


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)])
def test_pairs_of_fp8(check, name, dtype):
    text = f".reg .b16 p; cvt.rn.satfinite.{name}x2.f32 p, $2, $1; cvt.rn.f16x2.{name}x2 $0, p;"
    want = EDGES.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype).half()
    check(assembly(text, "=r,f,f", tl.float16, pack=2), EDGES, want=want, **EXACTLY)


def test_pairs_of_fp4_and_of_scales(check):
    text = ".reg .b8 p; cvt.rn.satfinite.e2m1x2.f32 p, $2, $1; cvt.rn.f16x2.e2m1x2 $0, p;"
    want = torch.tensor([0, 0, 0, 0.5, -1, 1.5, 2, -2, 4, 4, 6, -6, 6, 0, 6, 6]).half()
    check(assembly(text, "=r,f,f", tl.float16, pack=2), EDGES, want=want, **EXACTLY)
    x = torch.tensor([0, 1, 1.01, 3e38, 2.0**-127, 1e-38, math.nan])
    want = torch.tensor([0, 127, 128, 254, 0, 1, 255], dtype=torch.int16)
    check(assembly("cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, $1;", "=h,f", tl.int16), x, want=want)


@pytest.mark.parametrize("shape", [(), (3,), (2, 8), (5, 3)])
def test_packed_elements_keep_their_places(check, shape):
    def function(small, large):
        text = "and.b32 $0, $3, 0x0F0F0F0F; add.bf16x2 $1, $4, $4; fma.rn.bf16x2 $2, $5, $5, $5;"
        low, mixed = assembly(text, "=r,=r,=r,r,r,r", (tl.uint8, tl.bfloat16), pack=4)(small, large)
        return low + mixed

    small, large = torch.randint(256, shape, dtype=torch.uint8), torch.randint(9, shape).bfloat16()
    first_two = torch.arange(small.numel()).view(shape) % 4 < 2
    check(function, small, large, want=(small & 15) + torch.where(first_two, large * 2, large * large + large).float())


def test_an_input_can_share_an_outputs_register(check):
    check(assembly("add.s64 $0, $0, 1;", "=l,0,~{memory}", tl.int64), torch.tensor([2**40]), want=[2**40 + 1])


@triton.jit
def trap_if_negative(x):
    text: tl.constexpr = "{ .reg .pred p; setp.lt.s32 p, $1, 0; @p trap; }"
    tl.inline_asm_elementwise(text, "=r,r", [tl.load(x + tl.arange(0, 2))], tl.int32, False, 1)


def test_a_trap_raises():
    trap_if_negative[(1,)](torch.tensor([1, 2], dtype=torch.int32))
    with pytest.raises(RuntimeError, match="reached `trap`"):
        trap_if_negative[(1,)](torch.tensor([1, -2], dtype=torch.int32))


def test_it_compiles_for_a_gpu():
    @triton.jit
    def kernel(x):
        at = x + tl.arange(0, 64)
        tl.store(
            at, tl.inline_asm_elementwise("fma.rn.f32 $0, $1, $1, $1;", "=f,f", [tl.load(at)], tl.float32, True, 1)
        )

    assert (
        "fma" in triton.compile(triton.compiler.ASTSource(kernel, {"x": "*fp32"}), GPUTarget("cuda", 90, 32)).asm["cu"]
    )


@pytest.mark.parametrize(
    ("text", "constraints", "message"),
    [
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", "`shfl.sync.bfly.b32` is not among"),
        ("ld.global.b32 $0, [$1];", "=r,r", "on its line 1, but found `["),
        ("mov.u32 $0, %laneid;", "=r,r", "`%laneid` is neither"),
        ("mov.u32 $0, $2;", "=r,r", "`$2` is neither"),
        ("{.reg .b32 t;} mov.u32 $0, t;", "=r,r", "`t` is neither"),
        (".reg .b32 t<2>; mov.u32 $0, t2;", "=r,r", "`t2` is neither"),
        ("add.rz.f16 $0, $1, $1;", "=r,r", "is not built with .rz"),
        ("add.cc.u32 $0, $1, $1;", "=r,r", "is not built with .cc"),
        ("add.u32 $0, $1;", "=r,r", "takes 3 operands"),
        ("mov.b64 $0, $1;", "=r,r", "has 32 bits"),
        ("{ mov.b32 $0, $1;", "=r,r", "expected `}`"),
        ("mov.b32 $0, $1;", "=r", "1 outputs, each with `=`, then 1 inputs"),
        ("mov.b32 $0, $1;", "=v,v", "the constraint `=v`"),
        pytest.param(" " * 2**21, "=r,r", "characters", id="long"),
    ],
)
def test_what_is_not_built_is_named(traced, text, constraints, message):
    with pytest.raises((NotImplementedError, ValueError), match=re.escape(message)):
        traced(lambda: assembly(text, constraints, tl.int32)(tl.arange(0, 4)))


@pytest.mark.parametrize("ascend", [False, True])
def test_fuzzed_text_builds_or_is_refused(traced, ascend):
    draw = random.Random(ascend)
    seeds = [*ON_WORDS, "cvt.rn.f16x2.f32 $0, $1, $2;", "fma.rn.f32 $0, $1, 1.5, $3;", "cvt.rzi.s32.f32 $0, $1;"]
    samples = [re.findall(r"\.?[\w$%]+|.", text, re.DOTALL) for text in seeds]
    suffixes = (
        "f16 bf16 f64 f16x2 f32x2 e4m3x2 e2m1x2 ue8m0x2 tf32 pred u16 s64 b8 rz rp ftz sat satfinite relu".split()
    )
    pieces = [piece for sample in samples for piece in sample] + [f".{each}" for each in suffixes * 8]
    pieces += [*machine._MEANINGS, "\0", "٣", "1e999", "9" * 5000, "0d" + "F" * 16, "/*", "!", "$99999999", "{" * 2000]
    outcomes = []
    for _ in range(2500):
        parts = list(draw.choice(samples))
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(parts))
            alike = [piece for piece in draw.sample(pieces, 20) if piece[0] == parts[at][0]]
            parts[at : at + draw.randint(0, 1)] = [draw.choice(alike or pieces)]
        function = assembly("".join(parts), "=r,r,r,r", tl.int32)
        try:
            outcomes.append(traced(lambda run=function: run(*[tl.arange(0, 4)] * 3).type, ascend))
        except NotImplementedError as error:
            assert "inline assembly is not supported" in str(error), "".join(parts)
    assert len(outcomes) > 50 and set(outcomes) == {tl.block_type(tl.int32, [4])}
