"""Prints the type that each operation gives for each dtype or pair of dtypes, or that it is refused.

    python tools/compare_types.py > upstream.txt
    lowland run --cuda tools/compare_types.py | diff upstream.txt -

Upstream's side needs Triton 3.9 and no GPU. Only its front end runs, unless an operand is fp8, which it refuses late.
"""

import contextlib
import importlib.util
import io
import itertools
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

DTYPES = "u1 i8 u8 i16 i32 u32 i64 u64 fp8e5 fp16 bf16 fp32 fp64".split()
BINARY = [f"x {symbol} y" for symbol in "+ * / // % & >> < == and".split()]
BINARY += """tl.minimum(x,y) tl.where(x>0,x,y) tl.clamp(x,y,y) tl.fma(x,y,y) tl.fdiv(x,y) tl.cdiv(x,y) tl.umulhi(x,y)
    x.to(y.dtype) x.to(y.dtype,bitcast=True) tl.atomic_add(p+at,y) tl.load(p+at,at>1,y)""".split()
UNARY = [re.sub(r"\by\b", number, each) for number in ("2", "-2", "300", "2.5", "True") for each in BINARY[:16]]
UNARY += ["-x", "~x", "not x"] + [
    f"tl.{name}(x)"
    for name in "abs exp sqrt_rn ceil sigmoid softmax sum max cumsum cumprod xor_sum sort flip zeros_like".split()
]
UNARY += """tl.argmax(x,0) tl.max(x,0,True)[0] tl.reduce_or(x,0) tl.topk(x,2) tl.topk(x,1) tl.histogram(x,32)
    tl.gather(at,x,0) tl.rand(1,x) tl.dot(x[:,None].broadcast_to(32,32),x[:,None].broadcast_to(32,32))
    tl.atomic_max(p+at,x) tl.atomic_or(p+at,x) tl.atomic_xchg(p+at,x) tl.atomic_cas(p+at,x,x) tl.atomic_load(p+at)
    tl.div_rn(x,x) tl.full((2,),1.5,x.dtype) tl.full((2,),300,x.dtype) tl.full((2,),-1,x.dtype)""".split()
SOURCE = """
import triton, triton.language as tl

@triton.jit
def kernel(p, q):
    at = tl.arange(0, 32)
    x, y = tl.load(p + at), tl.load(q + at)
    result = {}
    tl.static_print(result.dtype)
    if len(result.shape):
        tl.store(q.to(tl.pointer_type(result.dtype)) + tl.arange(0, result.numel), result.ravel())
    else:
        tl.store(q.to(tl.pointer_type(result.dtype)), result)
"""
TARGET = GPUTarget("cuda", 90, 32)


def module_of(expression: str, file: Path) -> Any:
    file.write_text(SOURCE.format(expression))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def front_end(source: Any) -> None:
    from triton._C.libtriton import ir

    backend, context = triton.compiler.make_backend(TARGET), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    source.make_ir(TARGET, options, backend.get_codegen_implementation(options), backend.get_module_map(), context)


def main() -> None:
    warnings.simplefilter("ignore")
    cases = [(each, list(itertools.product(DTYPES, DTYPES))) for each in BINARY]
    cases += [(each, [(one, one) for one in DTYPES]) for each in UNARY]
    with tempfile.TemporaryDirectory() as folder:
        for number, (expression, pairs) in enumerate(cases):
            module = module_of(expression, Path(folder, f"case_{number}.py"))
            for first, second in pairs:
                source = triton.compiler.ASTSource(module.kernel, {"p": f"*{first}", "q": f"*{second}"})
                try:
                    with contextlib.redirect_stdout(io.StringIO()) as printed:
                        if "lowland" not in sys.modules:
                            front_end(source)
                        if "lowland" in sys.modules or "fp8" in first + second:
                            triton.compile(source, TARGET)
                    verdict = printed.getvalue().split()[0]
                except Exception:
                    verdict = "refused"
                print(expression, first, second, verdict, flush=True)


if __name__ == "__main__":
    main()
