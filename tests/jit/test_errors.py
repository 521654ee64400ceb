"""A mistake gets its place and its cause."""

import inspect
import os
import pickle
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure, UnsupportedLanguageConstruct

TABLE = torch.ones(2)


@triton.jit
def forever(x):
    return forever(x)


@triton.jit
def mistakes(x, n, WHICH: tl.constexpr):
    at = tl.arange(0, 4)
    if WHICH == "nothing is not defined":
        at += nothing  # noqa: F821
    if WHICH == "do not broadcast":
        at += tl.arange(0, 5)
    if WHICH == "must be a constant integer":
        at = tl.arange(0, n)
    if WHICH == "loop over smaller blocks":
        tl.zeros((1024, 1025), tl.int8)
    if WHICH == "use tl.where":
        if at > 1: pass  # fmt: skip  # noqa: E701
    if WHICH == "but got a tuple":
        tl.load((x,))
    if WHICH == "rank mismatch":
        tl.store(x + at[:, None] + at[None, :], at)
    if WHICH == "pass it as an argument":
        at += TABLE[0]
    if WHICH == "inline assembly is not supported":
        tl.inline_asm_elementwise("bar.sync 0;", "=r,r", [at], tl.int32, True, 1)
    if WHICH == "`Lambda` is not supported":
        tl.reduce(at, 0, lambda a, b: a + b)
    if WHICH == "not supported in this architecture":
        at.to(tl.float8e4b8)
    if WHICH == "constants must end a recursion":
        forever(n)
    if WHICH == "is not being used":
        tl.advance(x, 1)
    if WHICH == "too big":
        tl.static_assert(at.numel < 3, "too big")


@pytest.mark.parametrize("message", [line.split('"')[1] for line in mistakes.src.splitlines() if "WHICH ==" in line])
def test_mistakes_in_a_kernel(message):
    with pytest.raises(CompilationError) as caught:
        mistakes[(1,)](torch.zeros(16), 5, message)
    lines, first = inspect.getsourcelines(mistakes.fn)
    line = first + 1 + next(index for index, text in enumerate(lines) if f'== "{message}"' in text)
    assert message in caught.value.error_message
    assert str(caught.value).startswith(f'File "{__file__}", line {line} ')
    assert f"{lines[line - first]}{' ' * caught.value.node.col_offset}^\n" in str(caught.value)
    assert isinstance(caught.value, UnsupportedLanguageConstruct) == ("not supported" in message)
    assert isinstance(caught.value, CompileTimeAssertionFailure) == (message == "too big")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@triton.jit
def unsettled(x, n, WHICH: tl.constexpr):
    total, other = 0, 0
    if WHICH == "Loop-carried variable total has initial type int32":
        for _ in range(n):
            total += tl.load(x)
    if n > 2:
        other = 0.5
        late = 1
    if WHICH == "Mismatched type for other":
        total = other
    if WHICH == "late is not defined on every path":
        total = late
    tl.store(x, total)


@pytest.mark.parametrize("message", [line.split('"')[1] for line in unsettled.src.splitlines() if "WHICH ==" in line])
def test_a_name_with_no_one_value_is_refused_where_it_is_read(message):
    unsettled[(1,)](torch.zeros(1), 5, "none is read")
    with pytest.raises(CompilationError, match=message):
        unsettled[(1,)](torch.zeros(1), 5, message)


@triton.jit
def checked(x, n):
    tl.device_assert(tl.arange(0, 4) < n, "n is too small")
    tl.store(x, n)


@pytest.mark.parametrize(
    ("grid", "error"),
    [
        (4, TypeError),
        ((), ValueError),
        ((1, 1, 1, 1), ValueError),
        ((-1,), ValueError),
        ((1 << 31,), ValueError),
        ((1.0,), TypeError),
        (None, TypeError),
        (lambda meta: 3, TypeError),
    ],
)
def test_a_wrong_grid(grid, error):
    with pytest.raises(error, match="one to three integers"):
        checked[grid](torch.zeros(1), 4)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, "missing its required argument 'n'"),
        ((4, 5), {}, TypeError, "takes 2 positional arguments but 3"),
        ((4,), {"n": 4}, TypeError, "multiple values for argument 'n'"),
        ((4,), {"BLOCK": 4}, KeyError, "BLOCK was specified but unrecognised"),
        ((1 << 64,), {}, OverflowError, "does not fit in 64 bits"),
        (({},), {}, TypeError, "argument of type dict"),
        ((torch.zeros(1, dtype=torch.complex64),), {}, TypeError, "complex64"),
        ((torch.zeros(1, device="meta"),), {}, ValueError, "on 'meta'"),
        (((0,) * 2000,), {}, ValueError, "at most 1024 values"),
        ((4,), {"lowering": "quick"}, ValueError, "'fast' or 'plain'"),
    ],
)
def test_wrong_arguments(args, kwargs, error, message):
    with pytest.raises(error, match=message):
        checked[(1,)](torch.zeros(1), *args, **kwargs)


def test_tensors_on_different_devices():
    with pytest.raises(ValueError, match=r"Pointer argument \(at 1\) cannot be accessed from Triton \(cpu tensor\?\)"):
        checked[(1,)](torch.zeros(1, device="npu"), torch.zeros(1))


def test_assertions_are_checked_in_debug_launches():
    x = torch.zeros(1)
    checked[(1,)](x, 3)
    checked[(1,)](x, 4, debug=True)
    with pytest.raises(RuntimeError, match=r"(?s)test_errors.py.*tl.device_assert.*failed: n is too small"):
        checked[(1,)](x, 3, debug=True)


def test_calls_from_the_host():
    with pytest.raises(RuntimeError, match=r"checked\[grid\]"):
        checked(torch.zeros(1), 4)
    with pytest.raises(ValueError, match="only works inside a kernel"):
        tl.arange(0, 4)


def test_a_missing_c_compiler_without_pytorch(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import sys, triton\n@triton.jit\ndef nothing(): pass\nassert 'torch' not in sys.modules\nnothing[(1,)]()\n"
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("CC", "LOWLAND_CC")}
    environment |= {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "C compiler" in result.stderr.splitlines()[-1]


def test_the_plain_lowering_stands_in_when_the_c_compiler_fails(monkeypatch, tmp_path):
    @triton.jit
    def double(x):
        at = x + tl.arange(0, 100)
        tl.store(at, 2 * tl.load(at))

    compiler = tmp_path / "cc"
    compiler.write_text(
        '#!/bin/sh\nfor word; do case $word in *.c) grep -q vector_size "$word" && exit 1;; esac; done\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("LOWLAND_CC", str(compiler))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    x = torch.ones(100)
    with pytest.warns(RuntimeWarning, match="double runs as slow scalar code: the C compiler .* did not build"):
        double[(1,)](x)
    assert x.tolist() == [2] * 100
