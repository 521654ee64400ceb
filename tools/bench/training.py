"""A training step of a small Llama: torch_npu's fused operators and optimiser, beside PyTorch's own on its own device.

    lowland run -m tools.bench.training

Each contender has a process, since PyTorch differentiates on one accelerator only, and they take turns.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_PLAIN, _PLAIN_FUSED, _OURS = "PyTorch", "PyTorch, AdamW(fused=True)", "torch_npu"
_HEAD = 64


class _Training:
    """PyTorch gets its own fused RMSNorm, attention and cross entropy, and the same joined weights."""

    def __init__(self, contender: str, options: argparse.Namespace) -> None:
        import torch

        self.options, self.npu = options, importlib.import_module("torch_npu") if contender == _OURS else None
        self.device = "npu" if self.npu else "cuda" if torch.cuda.is_available() else "cpu"
        width, dtype = options.width, getattr(torch, options.dtype)
        inner = width * 8 // 3 // 16 * 16
        torch.manual_seed(0)

        def weight(*shape: int) -> Any:
            values = 0.02 * torch.randn(shape) if len(shape) > 1 else torch.ones(shape)
            return values.to(self.device, dtype).requires_grad_()

        shapes = (width,), (2 * width, width), (width, width), (width,), (2 * inner, width), (width, inner)
        self.layers = [[weight(*shape) for shape in shapes] for _ in range(options.layers)]
        self.ends = weight(options.vocabulary, width), weight(width), weight(options.vocabulary, width)
        self.tokens = torch.randint(options.vocabulary, (options.batch, options.length + 1)).to(self.device)
        angles = torch.outer(torch.arange(options.length), 1e4 ** -torch.arange(0, 1, 2 / _HEAD)).repeat(1, 2)
        self.tables = [each[None, :, None].to(self.device, dtype) for each in (angles.cos(), angles.sin())]
        self.mask = torch.ones(2048, 2048, dtype=torch.bool, device=self.device).triu(1)
        weights = [*self.ends, *(each for layer in self.layers for each in layer)]
        if self.npu:
            self.optimiser = self.npu.optim.NpuFusedAdamW(weights)
        else:
            self.optimiser = torch.optim.AdamW(weights, fused=contender == _PLAIN_FUSED or None)

    def loss(self) -> Any:
        import torch
        import torch.nn.functional as F

        npu, heads = self.npu, self.options.width // _HEAD

        def norm(x: Any, gain: Any) -> Any:
            return npu.npu_rms_norm(x, gain)[0] if npu else F.rms_norm(x, gain.shape, gain, 1e-6)

        def rotate(x: Any) -> Any:
            if npu:
                return npu.npu_rotary_mul(x, *self.tables)
            low, high = x.chunk(2, -1)
            return x * self.tables[0] + torch.cat((-high, low), -1) * self.tables[1]

        def attend(*operands: Any) -> Any:
            if npu:
                causal = {"atten_mask": self.mask, "sparse_mode": 3, "scale": _HEAD**-0.5}
                return npu.npu_fusion_attention(*operands, heads, "BSND", **causal)[0]
            turned = [each.transpose(1, 2) for each in operands]
            return F.scaled_dot_product_attention(*turned, is_causal=True, enable_gqa=True).transpose(1, 2)

        def gate(x: Any) -> Any:
            if npu:
                return npu.npu_swiglu(x)
            first, second = x.chunk(2, -1)
            return F.silu(first) * second

        x = F.embedding(self.tokens[:, :-1], self.ends[0])
        for first_gain, qkv, out, second_gain, up, down in self.layers:
            parts = F.linear(norm(x, first_gain), qkv).unflatten(2, (-1, _HEAD))
            query, key, value = parts.split([heads, heads // 2, heads // 2], 2)
            x = x + F.linear(attend(rotate(query), rotate(key), value).flatten(2), out)
            x = x + F.linear(gate(F.linear(norm(x, second_gain), up)), down)
        logits, target = F.linear(norm(x, self.ends[1]), self.ends[2]).flatten(0, 1), self.tokens[:, 1:].flatten()
        return npu.npu_cross_entropy_loss(logits, target)[0] if npu else F.cross_entropy(logits, target)


_training: _Training


def _start(contender: str, options: argparse.Namespace) -> None:
    global _training
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = str(int(contender == _OURS))
    _training = _Training(contender, options)


def _step() -> tuple[float, float]:
    """Its seconds and its loss."""
    clock = time.process_time if _training.options.cpu_time else time.perf_counter
    start = clock()
    loss = _training.loss()
    loss.backward()
    _training.optimiser.step()
    for weight in _training.optimiser.param_groups[0]["params"]:
        weight.grad = None
    value = loss.item()  # which waits for a GPU
    return clock() - start, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"width": 256, "layers": 4, "vocabulary": 8192, "batch": 2, "length": 512, "steps": 12}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn, _start, (name, options)) for name in (_PLAIN, _PLAIN_FUSED, _OURS)}
    for first in [worker.submit(_step) for worker in workers.values()]:
        first.result()
    seconds: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(options.steps):
        losses = []
        for name, worker in workers.items():
            taken, loss = worker.submit(_step).result()
            seconds[name].append(taken)
            losses.append(loss)
        if not math.isclose(min(losses), max(losses), rel_tol=1e-3 if options.dtype == "float32" else 5e-2):
            raise SystemExit(f"the losses differ: {losses}")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:28}{1e3 * median:9.1f} ms{median / medians[_OURS]:7.2f}x")


if __name__ == "__main__":
    main()
