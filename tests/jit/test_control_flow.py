"""Kernels on integers must compute what Python computes from the same source."""

import importlib.util
import random
from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def tabulate(function: tl.constexpr, out):
    tl.store(out + tl.program_id(0), function(tl.program_id(0)))


def agrees_with_python(function):
    out = torch.zeros(24, dtype=torch.int64)
    tabulate[(24,)](function, out)
    assert out.tolist() == [function.fn(n) for n in range(24)]


@triton.jit
def branches(n):
    a, b = 1, 2
    if n < 3:
        a = n
        c = 5
    elif n < 9 and n != 5:
        b = n * 2
        c = 6
    else:
        c = 7 if n > 20 else n
    return a * 10000 + b * 100 + c


@triton.jit
def swaps_in_a_loop(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@triton.jit
def returns_from_nested_loops(n):
    for i in range(2, n):
        for j in range(i, 1, -1):
            if i * j == n:
                return i * 100 + j
    return -1


@triton.jit
def breaks_and_continues(n):
    total = 0
    while True:
        n += 1
        if n % 3 == 0:
            continue
        total += n
        if total > 40:
            break
    return total


@triton.jit
def reads_the_counter_afterwards(n):
    i = -1
    for i in range(0, n, 5):  # noqa: B007
        pass
    return i


@triton.jit
def looks_constant_in_the_first_iteration(n):
    seen, total = 0, 0
    for _ in range(n):
        if seen == 0:
            seen = 1
        else:
            total += 2
    return total


@triton.jit
def changes_a_constant(n, step: tl.constexpr = 3):
    for _ in range(n):
        step += 1
    return step


@triton.jit
def carries_a_tuple(n):
    state = (0, (1, n))
    for i in range(n):
        state = (state[0] + state[1][0], (i, state[1][1]))
    return state[0] + state[1][1]


@triton.jit
def unrolls(n):
    total = 0
    for weight in [k * k for k in range(6) if k != 2]:
        if weight == 1:
            continue
        if weight > 16:
            break
        total += weight * n
    return min(total, 300, max(n * 40, 7))


@pytest.mark.parametrize(
    "function",
    [
        branches,
        swaps_in_a_loop,
        returns_from_nested_loops,
        breaks_and_continues,
        reads_the_counter_afterwards,
        looks_constant_in_the_first_iteration,
        changes_a_constant,
        carries_a_tuple,
        unrolls,
    ],
    ids=lambda function: function.__name__,
)
def test_examples(function):
    agrees_with_python(function)


def random_block(draw, depth, in_loop):
    def expression():
        return f"({draw.choice('abcn')} * {draw.randint(1, 5)} + {draw.choice('abc7')}) % 101"

    lines = []
    for _ in range(draw.randint(1, 3)):
        kind = draw.choice(["assign", "assign", "swap"] + ["if", "for", "while", "exit"] * (depth < 3))
        test = f"if {expression()} < {draw.randint(10, 70)}:"
        if kind == "assign":
            lines.append(f"{draw.choice('abc')} = {draw.choice([expression(), '4'])}")
        elif kind == "swap":
            lines.append("a, b, c = b, c, a")
        elif kind == "exit":
            lines += [test, "    " + draw.choice([f"return {expression()}"] + ["break", "continue"] * 2 * in_loop)]
        elif kind == "if":
            lines += [test, *random_block(draw, depth + 1, in_loop)]
            lines += ["else:", *random_block(draw, depth + 1, in_loop)] * draw.randint(0, 1)
        elif kind == "for":
            lines += [f"for _ in range({expression()} % 4):", *random_block(draw, depth + 1, True)]
        else:
            lines += [
                f"k{depth} = n % 3",
                f"while k{depth} > 0:",
                f"    k{depth} -= 1",
                *random_block(draw, depth + 1, True),
            ]
    return ["    " + line for line in lines]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, tmp_path):
    draw = random.Random(seed)
    body = [line for _ in range(3) for line in random_block(draw, 0, False)]
    path = tmp_path / "program.py"
    path.write_text(
        "\n".join(["def program(n, c=2):", "    a, b = n, 1", *body, "    return a * 40000 + b * 200 + c\n"])
    )
    specification = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    agrees_with_python(triton.jit(module.program))


class Span(NamedTuple):
    start: int
    length: int


@tl.core._aggregate
class Cursor:
    pointer: tl.tensor
    step: tl.constexpr

    @triton.jit
    def moved(self):
        return Cursor(self.pointer + self.step, self.step)


@triton.constexpr_function
def digits(number):
    return len(str(number))


@triton.jit
def fill(out, span, STEP: tl.constexpr):
    if tl.program_id(0) > 0:
        return
    cursor = Cursor(out + span.start, STEP)
    for _ in range(span.length):
        tl.store(cursor.pointer, digits(STEP * 500))
        cursor = cursor.moved()


def test_named_tuples_aggregates_and_constexpr_functions():
    out = torch.zeros(7, dtype=torch.int32)
    fill[(3,)](out, Span(1, 3), 2)
    assert out.tolist() == [0, 4, 0, 4, 0, 4, 0]


def test_each_part_of_a_statement_runs_once():
    @triton.jit
    def append(count, items):
        (items + tl.atomic_add(count, 1)).store(7)

    count, items = torch.zeros(1, dtype=torch.int32), torch.zeros(3)
    append[(1,)](count, items)
    assert (count.item(), items.tolist()) == (1, [7, 0, 0])
