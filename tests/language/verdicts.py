"""Bodies of kernels, each with Triton 3.9.0's verdict on it for sm_90.

Run as a program, it compiles them with whichever `triton` it finds, and prints those that get another verdict. So
upstream's own wheel checks this list, and needs no GPU for that.
"""

import importlib.util
import re
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

HEADER = """
import typing
from typing import Any
import triton, triton.language as tl
from triton.language.extra import libdevice

PLAIN, LISTED = 2.0, [1, 2]
ANNOTATED: tl.constexpr = 2
WRAPPED, DTYPE, NOTHING = tl.constexpr(16), tl.float16, None

def python(x):
    return x

@triton.jit
def eight():
    return 8

@triton.jit
def pair(x):
    return x, x

@triton.jit
def either(x, FIRST: tl.constexpr):
    if FIRST:
        return x
    return x.to(tl.float16)

@triton.jit
def early(x, n):
    if n > 0:
        return x
    return x * 2

@triton.jit(noinline=True)
def apart(x):
    return x

@triton.jit
def hinted(x: typing.Any, y: tl.tensor, z: int):
    return x

@triton.jit
def hinted_as_bool(x: bool):
    return x

@triton.jit
def hinted_by_a_global(x: Any):
    return x

@triton.aggregate
class Box:
    value: tl.tensor

    @triton.jit
    def __radd__(self, other):
        return Box(self.value + other)

@triton.jit
def kernel(p, h, q, b, n, big, ONE: tl.constexpr, TEXT: tl.constexpr):
    i = tl.arange(0, 16)
    x = tl.load(p + i)
    half = tl.load(h + i)
    square = tl.load(h + i[:, None] * 16 + i[None, :])
"""
SIGNATURE = {"p": "*fp32", "h": "*fp16", "q": "*i32", "b": "*i8", "n": "i32", "big": "i64"}
CONSTANTS = {"ONE": 1, "TEXT": "a"}

# A line is a body, in which ` ; ` stands for a new line and `>` for an indent. An expression is printed, so it is used.
REFUSED = """
tl.arange(0, 300)
tl.arange(-4, 4)
tl.zeros((3, 4), tl.float32)
tl.zeros(4, tl.float32)
tl.full((4,), 1.5, tl.int32)
m = 16 ; y = tl.arange(0, m)
m = ONE * 16 ; y = tl.zeros((m,), tl.int32)
tl.arange(0, tl.maximum(4, 8))
for k in range(n): ; >break
for k in range(n): ; >if k > 1: ; >>continue
for k in tl.static_range(2): ; >break
for k in range(n): ; >if k > 1: ; >>return
for k in range(n): ; >if k > 1: ; >>if not ONE: ; >>>return
while n > 0: ; >return
while True: ; >n += 1
for k in (1, 2): ; >x += k
for k in range(n): ; >pass ; else: ; >pass
x * PLAIN
x * ANNOTATED
x * LISTED[0]
python(x)
abs(x)
bool(ONE)
len(tuple([1, 2]))
int(n)
float(n)
ONE in (1, 2)
square @ square
x**2
+x
not n
n and big
x == None
p + i == p
(p + 1) - p
x // 2
i.to(tl.int8) == 300
i.to(tl.uint32) > -1
tl.minimum(i, 1 << 40)
x[:, :]
x[..., None]
x.T
ONE.to(tl.int64)
ONE.dtype
ONE[None]
y = z = x
y = [x, x] ; y[0] = x
y, z = x, x, x
[y, z] = pair(x)
y = (*pair(x), x)
y = [k for k in range(2)]
y = [k * m for k in (1, 2) for m in (1, 2)]
y = "text"
y = eight
y: tl.constexpr = 1 ; y: tl.constexpr = 2
for k in tl.static_range(2): ; >y: tl.constexpr = k
if TEXT: ; >pass
if 1.0: ; >pass
if n > 0: ; >x = half
if n > 0: ; >x = half ; else: ; >x = half * 2
if n > 0: ; >y = 1 ; else: ; >y = 1.0
if n > 0: ; >ONE = 2
y = 0 ; for k in range(n): ; >y += big
y = 0.0 ; for k in range(n): ; >y += x
for k in range(n): ; >ONE += 1
m = 1 ; if m > 2: ; >tl.static_assert(False)
x if n > 0 else 0
x if i > 0 else x
either(x, True)
apart(x)
hinted_as_bool(n > 0)
hinted_by_a_global(x)
libdevice.int2float_rz(x)
tl.sum(x.to(tl.float8e5)).to(tl.float32)
tl.static_print(f"{n}")
tl.static_assert(ONE)
tl.static_assert(False or ONE == 1, msg="named")
tl.device_print("é", x)
tl.exp(half)
tl.sqrt(i)
tl.sigmoid(half)
tl.floor(2)
tl.tanh(x)
tl.math.tanh(x)
x.tanh()
x.sort()
tl.libdevice.exp(x)
tl.extra.cann.libdevice.exp(x)
tl.get_element(x, (0,))
x.get_element((0,))
libdevice.relu(x)
libdevice.tanh(half)
libdevice.pow(x.to(tl.float64), 2.0)
libdevice.atan2(x, i)
libdevice.popc(i.to(tl.uint32))
tl.fdiv(i, i)
tl.fma(i, i, i)
tl.cdiv(x, 2)
tl.umulhi(i.to(tl.int16), 2)
tl.maximum(x, x, propagate_nan=True)
tl.max(x, 0, propagate_nan=tl.PropagateNan.ALL)
tl.argmax(square, None)
tl.sum(ONE)
tl.sort(square, 0)
tl.sort(x, -1)
tl.topk(x, 3)
tl.histogram(i.to(tl.int64), 16)
tl.histogram(i, 10)
tl.cat(x, square.reshape(256).to(tl.float32))
tl.join(x, half)
tl.broadcast_to(x, (4, 16))
tl.reshape(n, (1,))
tl.permute(square, (-1, -2))
tl.multiple_of(ONE, 16)
tl.multiple_of(square, 16)
tl.max_contiguous(n, 16)
tl.assume(n)
tl.rand(1, 0)
x.to(tl.int8, overflow_mode="saturate")
half.to(tl.float32, fp_downcast_rounding="rtne")
p.to(tl.int32)
n.to(tl.pointer_type(tl.float32))
i.to(tl.float8e5)
x.to(tl.float8e5).to(tl.int32)
(x.to(tl.float8e5) + x.to(tl.float8e5)).to(tl.float32)
tl.load(p + i, i)
tl.load(p + i, other=0.0)
tl.load(p, i < n)
tl.load(p + i, i < n, care_padding=False)
tl.load(p + i, i < n, 0.0, ())
tl.load(p.to(tl.pointer_type(tl.float8e5)) + i, i < n, 0).to(tl.float32)
tl.store(p + i, x, i)
tl.store(p, x)
tl.store(p + i, x[None, :])
tl.store(p + i, tl.rand4x(1, i))
tl.store(p + i, x, **{})
tl.atomic_max(h + i, half)
tl.atomic_add(b + i, 1)
tl.atomic_add(p, 1.0, True)
tl.atomic_cas(q + i, 0, 1)
tl.atomic_cas(p, 0, 1)
tl.load(tl.make_block_ptr(p, (n,), (1,), (0,), (16,), (0,)))
tl.make_tensor_descriptor(p, (n, n), (n, 1), (16, 2)).load((0, 0))
tl.make_tensor_descriptor(p, (n, n), (n, n), (16, 16)).load((0, 0))
tl.make_tensor_descriptor(p, (n, n), (3, 1), (16, 16)).load((0, 0))
tl.make_tensor_descriptor(p, (n, n), (n, 1), (12, 16)).load((0, 0))
tl.make_tensor_descriptor(p, (n, n), (n, 1), (16, 16)).load((big, 0))
tl.make_tensor_descriptor(p, (n, n), (n, 1), (16, 16)).store((0, 0), x)
tl.make_tensor_descriptor(p, (n, n), (n, 1), (16, 16)).atomic_max((0, 0), square.to(tl.float32))
tl.make_tensor_descriptor(p, (n, n), (n, 1), (1, 16)).gather(tl.arange(0, 4), 0)
tl.dot(tl.zeros((4, 4), tl.float32), tl.zeros((4, 4), tl.float32))
tl.dot(square.to(tl.int8), square.to(tl.int8))
tl.dot(tl.zeros((32, 32), tl.uint8), tl.zeros((32, 32), tl.uint8))
tl.dot(square, square, out_dtype=tl.bfloat16)
tl.dot(square, square, square, out_dtype=tl.float32)
tl.dot(square.to(tl.float32), square.to(tl.float32), square)
tl.dot(square, square, input_precision="hf32")
for k in tl.range(n, bind_sub_block=True): ; >pass
"""
ACCEPTED = """
tl.arange(16, 32)
tl.arange(0, eight())
tl.arange(0, tl.cdiv(WRAPPED, 2))
tl.arange(0, max(4, WRAPPED))
tl.arange(0, triton.next_power_of_2(WRAPPED - 1))
tl.full((4,), 0.0, tl.int32)
tl.full((), 1, tl.int32)
tl.zeros([4, 4], DTYPE)
y: tl.constexpr ; y = 4 ; x = tl.arange(0, y)
y: tl.constexpr = "text"
y = DTYPE ; x = x.to(y)
y = None ; if NOTHING is None: ; >y = x
y = None ; if n > 0: ; >y = x ; else: ; >y = x * 2
if (y := n + 1) > 2: ; >tl.store(q, y)
if n > 0: ; >return ; tl.store(p, 1.0)
if n > 0: ; >y = x ; tl.store(p, 1.0)
if ONE: ; >y = x ; else: ; >y = half
y = 0 ; for k in range(n): ; >y += k ; tl.store(q, y)
for k in range(n): ; >x = x.to(tl.float16) ; >x = x.to(tl.float32)
for k in range(n): ; >if not ONE: ; >>return
for k in range(n): ; >for m in range(k): ; >>x += m ; for k in range(big): ; >x += k
for k in range(n): ; >for m in range(k): ; >>x += m ; >for m in range(big): ; >>x += m
for k in range(n): ; >for m in tl.static_range(2): ; >>x += m
for k in tl.static_range(2): ; >x += k ; for m in range(n): ; >for k in tl.static_range(3): ; >>x += k
for k in range(n): ; >y: tl.constexpr = 2 ; for k in range(n): ; >y: tl.constexpr = 3
for k in tl.range(0, n, 2, num_stages=2, flatten=True): ; >x += k
while n: ; >n -= 1
y, z = pair(x) ; y = tl.add(*pair(z))
y = [k * 2 for k in (1, 2)]
hinted(x, x, 1)
early(x, n)
either(x, False)
apart(n)
(x + Box(x)).value
x if n > 0 else x * 2
n if big else 0
not (n > 0)
ONE and n
(n > 0) and (big > 0)
0 < n < 5
i < 2147483647
i == 0.5
(i > 0) == 1
x % 2
half / 2
p + i - 1
square.T
square[None]
n[None]
tl.where(i, x, 0)
tl.exp(2.0)
tl.abs(half)
tl.softmax(x)
tl.fdiv(half, 2)
tl.div_rn(x, 2.0)
tl.cdiv(n, 2)
tl.clamp(i, 0, 3)
tl.sort(square, 1)
tl.topk(x, 4)
tl.cat(x, x)
tl.argmax(square, -1)
tl.max(half)
tl.broadcast_to(n, (4, 16))
tl.multiple_of(n, 16)
tl.max_contiguous(tl.multiple_of(i, 16), 16)
tl.assume(n > 0)
tl.rand(1, n)
libdevice.tanh(x)
libdevice.pow(x, 2)
libdevice.pow(x, 2.0)
libdevice.abs(i)
libdevice.jn(i, x)
libdevice.fast_expf(x)
libdevice.add_rn(x, 1.0)
libdevice.float2int_rn(x)
libdevice.uint2float_rn(i.to(tl.uint32))
libdevice.ll2double_rz(big)
x.to(tl.float8e4nv).to(tl.float16)
x.to(tl.float8e5).to(tl.int8, bitcast=True)
tl.where(i > 0, x.to(tl.float8e5), x.to(tl.float8e5)).to(tl.float32)
tl.load(big.to(tl.pointer_type(tl.float32)))
tl.load(p + i, True)
tl.load(p + i[:, None], i[None, :] < n, 0)
tl.load(p.to(tl.pointer_type(tl.float8e5)) + i, i < n, 0.0).to(tl.float32)
tl.store(p + i, 1, n > 0)
tl.store(p + i[:, None] + i[None, :], square, i < n)
tl.atomic_add(h + i, half, True)
tl.atomic_max(p, 1.0)
tl.atomic_cas(q, 0, 1)
tl.make_tensor_descriptor(h, (n, big), (big, 1), (16, 16)).store((n, 0), square)
tl.dot(tl.zeros((1, 8), tl.float32), tl.zeros((8, 1), tl.float32))
tl.dot(square, square, square)
tl.dot(tl.zeros((32, 32), tl.int8), tl.zeros((32, 32), tl.int8), tl.zeros((32, 32), tl.int32))
tl.static_assert(ONE == 1, f"{ONE}")
"""


def source_of(line):
    statements = [re.sub("^>+", lambda marks: "    " * len(marks[0]), part) for part in line.split(" ; ")]
    try:
        compile(line, "", "eval")
    except SyntaxError:
        return HEADER + textwrap.indent("\n".join(statements), "    ") + "\n"
    gives_nothing = line.startswith(("tl.static_", "tl.device_", "tl.assume", "tl.store")) or ").store(" in line
    return HEADER + f"    {line if gives_nothing else f'tl.device_print(TEXT, {line})'}\n"


def error_of(line, folder, number, arch=90):
    import triton
    from triton.backends.compiler import GPUTarget

    file = Path(folder, f"case_{number}.py")
    file.write_text(source_of(line))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    source = triton.compiler.ASTSource(module.kernel, SIGNATURE | dict.fromkeys(CONSTANTS, "constexpr"), CONSTANTS)
    try:
        triton.compile(source, GPUTarget("cuda", arch, 32))
    except Exception as error:
        return error
    return None


def main():
    warnings.simplefilter("ignore")
    cases = [(line, text is REFUSED) for text in (REFUSED, ACCEPTED) for line in text.strip().splitlines()]
    wrong = 0
    with tempfile.TemporaryDirectory() as folder:
        for number, (line, is_refused) in enumerate(cases):
            error = error_of(line, folder, number)
            is_placed = f'case_{number}.py", line' in str(error) or "lowland" not in sys.modules
            if bool(error) != is_refused or (error and not is_placed):
                wrong += 1
                print(f"{line}  ->  {str(error).strip().splitlines()[-1][:200] if error else 'accepted'}", flush=True)
    print(f"{len(cases) - wrong} of {len(cases)} verdicts agree")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(main())
