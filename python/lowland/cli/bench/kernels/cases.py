"""Each benchmark kernel with its data, and the same work in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.nn import functional

from lowland.cli.bench.kernels import programs

HIDDEN = 4096


@dataclass
class Data:
    device: str
    dtype: torch.dtype
    tokens: int

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(self.dtype)

    def indices(self, limit: int, count: int) -> torch.Tensor:
        return torch.randint(limit, (count,), device=self.device)


class Case:
    """`kernel` takes the output, then the inputs, then `scalars`; `reference` takes the inputs."""

    def __init__(
        self,
        kernel: Any,
        output: torch.Tensor,
        inputs: list[torch.Tensor],
        scalars: list[Any],
        reference: Callable[..., torch.Tensor],
        traffic_bytes: int | None = None,
    ) -> None:
        self.output = output.fill_(float("nan"))
        self.inputs = inputs
        self.reference = reference
        self.launch = lambda: kernel(output, *inputs, *scalars)
        self.traffic_bytes = traffic_bytes or sum(each.nbytes for each in [output, *inputs])


def _blocks(count: int, step: int) -> int:
    return -(-count // step)


def residual_add(data: Data) -> Case:
    count = data.tokens * HIDDEN
    out, *inputs = (data.random(count) for _ in range(3))
    kernel = programs.scaled_sum[(_blocks(count, 2048),)]
    return Case(kernel, out, inputs, [count, 0.5, 2048], lambda left, right: torch.add(left, right, alpha=0.5))


def gated_silu(data: Data) -> Case:
    width = 3456
    out, halves = data.random(data.tokens, width), data.random(data.tokens, 2 * width)
    kernel = programs.gated_silu[(_blocks(width, 1024), data.tokens)]
    return Case(kernel, out, [halves], [width, 1024], lambda x: functional.silu(x[:, :width]) * x[:, width:])


def softmax(data: Data) -> Case:
    width = 3900
    out, scores = data.random(data.tokens, width), data.random(data.tokens, width)
    kernel = programs.softmax[(data.tokens,)]
    return Case(kernel, out, [scores], [width, 0.125, 4096], lambda x: torch.softmax(x * 0.125, -1))


def layer_norm(data: Data) -> Case:
    width = 3072
    out = data.random(data.tokens, width)
    inputs = [data.random(data.tokens, width), data.random(width), data.random(width)]
    kernel = programs.layer_norm[(data.tokens,)]
    return Case(kernel, out, inputs, [width, 1e-5, 4096], lambda x, w, b: functional.layer_norm(x, (width,), w, b))


def rotary(data: Data) -> Case:
    def reference(x: torch.Tensor, table: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        cosine, sine = table[positions, None].chunk(2, -1)
        real, imaginary = x.chunk(2, -1)
        return torch.cat([real * cosine - imaginary * sine, real * sine + imaginary * cosine], -1).to(x.dtype)

    heads, pairs = 32, 64
    angles = data.random(data.tokens, pairs).float()
    out, x = data.random(data.tokens, heads, 2 * pairs), data.random(data.tokens, heads, 2 * pairs)
    inputs = [x, torch.cat([angles.cos(), angles.sin()], -1), data.indices(data.tokens, data.tokens)]
    return Case(programs.rotary[(data.tokens,)], out, inputs, [heads, pairs], reference)


def log_probability(data: Data) -> Case:
    rows, vocabulary = _blocks(data.tokens, 8), 32003
    inputs = [data.random(rows, vocabulary), data.indices(vocabulary, rows)]
    return Case(
        programs.token_log_probability[(rows,)],
        data.random(rows).float(),
        inputs,
        [vocabulary, 2048],
        lambda logits, tokens: -functional.cross_entropy(logits, tokens, reduction="none"),
    )


def gather_rows(data: Data) -> Case:
    count, width = 4 * data.tokens, 1024
    out, inputs = data.random(count, width), [data.random(2 * count, width), data.indices(2 * count, count)]
    kernel = programs.gather_rows[(_blocks(count, 8),)]
    return Case(kernel, out, inputs, [count, 8, width], lambda x, picks: x.index_select(0, picks), 2 * out.nbytes)


def transpose(data: Data) -> Case:
    width = 3000
    out, x = data.random(width, data.tokens), data.random(data.tokens, width)
    kernel = programs.transpose[(_blocks(width, 64), _blocks(data.tokens, 64))]
    return Case(kernel, out, [x], [data.tokens, width, 64], lambda x: x.T.contiguous())


BUILDERS = {
    build.__name__: build
    for build in (residual_add, gated_silu, softmax, layer_norm, rotary, log_probability, gather_rows, transpose)
}


def chosen(names: list[str], refuse: Callable[[str], NoReturn]) -> dict[str, Callable[[Data], Case]]:
    """The builders of these names, or all of them."""
    if unknown := [name for name in names if name not in BUILDERS]:
        refuse(f"no kernel is called {unknown[0]!r}; there are {', '.join(BUILDERS)}")
    return {name: BUILDERS[name] for name in names or BUILDERS}
