"""A kernel past a limit is refused at its line, and one just within it is traced."""

import sys

import numpy as np
import pytest
import triton

from lowland.language import limits


def nested(header, depth):
    lines = [" " * level + header.format(level) for level in range(depth)]
    return "\n".join([*lines, " " * depth + "a += 1"])


def chain_of_branches(length):
    return "if n == 0: a = 0\n" + "".join(f"elif n == {number}: a = {number}\n" for number in range(1, length))


@pytest.fixture
def launch(module_of):
    def launch(body):
        lines = "".join(f"    {line}\n" for line in body.splitlines())
        helper = "@triton.jit\ndef tree(a, n: tl.constexpr, ways: tl.constexpr):\n    if n:\n"
        helper += "        for _ in tl.static_range(ways): a = tree(a, n - 1, ways)\n    return a\n"
        text = f"@triton.jit\ndef kernel(out, n):\n    a = tl.load(out)\n{lines}    tl.store(out, a)\n{helper}"
        out = np.zeros(1, np.int32)
        module_of(text).kernel[(1,)](out, 2)
        return out[0]

    return launch


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for i in tl.static_range(10 ** 30): a += i", "unrolls into over 100,000 items"),
        ("b = [i for i in range(10 ** 9)]", "unrolls into over"),
        ("b = sum(range(10 ** 12))", "unrolls into over"),
        ("b = (a,) * 10 ** 10", "unrolls into over"),
        ("b = (a,)\nfor i in tl.static_range(60): b += b", "unrolls into over"),
        ("b = (a,)\nfor i in tl.static_range(60): b = (b, b)", "over 500,000 steps"),
        ("b = 3 ** 10 ** 9", "over 100,000 bits"),
        ("b = 1 << 10 ** 12", "over 100,000 bits"),
        ("for i in tl.static_range(9999):\n for j in tl.static_range(9999): pass", "over 500,000 steps"),
        ("for i in tl.static_range(9999): a += tl.randint(a, i)", "over 100,000 operations"),
        ("a = tree(a, 30, 2)", "over 500,000 steps"),
        ("a = tree(a, 40, 1)", "calls nest over 40 deep"),
        ("a = " + " + ".join(["n"] * 1001), "nest over 1,000 deep"),
        (nested("for i{} in range(n):", 19).replace("a += 1", "a = tree(a, 99, 1)"), "calls nest over"),
        (chain_of_branches(201), "nest over 200 deep"),
    ],
    ids=lambda text: text[:40],
)
def test_past_a_limit(launch, body, words):
    frames = sys.getrecursionlimit()
    with pytest.raises(triton.CompilationError, match=rf"(?s)module0.py\", line \d+ .*{words}"):
        launch(body)
    assert sys.getrecursionlimit() == frames


def test_loops_that_nest_too_deep_through_calls(module_of):
    text = "@triton.jit\ndef loops(out, n, DEPTH: tl.constexpr):\n    if DEPTH:\n"
    text += "        for _ in range(n): loops(out, n, DEPTH - 1)\n    else: tl.store(out, 7)\n"
    loops, out = module_of(text).loops, np.zeros(1)
    loops[(1,)](out, 1, limits.DEEPEST_LOOPS)
    assert out[0] == 7
    with pytest.raises(triton.CompilationError, match="loops nest over 32 deep"):
        loops[(1,)](out, 1, limits.DEEPEST_LOOPS + 1)


@pytest.mark.parametrize(
    ("body", "want"),
    [("a = tree(a + 1, 39, 1)", 1), ("a = " + " + ".join(["n"] * 990), 1980), (chain_of_branches(200), 2)],
    ids=["calls", "syntax", "branches"],
)
def test_just_within_a_limit_from_deep_in_the_stack(launch, body, want):
    def below(frames):
        return below(frames - 1) if frames else launch(body)

    assert below(500) == want
