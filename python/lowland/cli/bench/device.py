"""What a PyTorch operator costs on npu beyond its cost on the backing device."""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any


def _cases(device: Any) -> dict[str, Callable[[], Any]]:
    """Tensors are tiny, so that the time is all overhead."""
    import torch
    import torch.nn.functional as F

    x, y, out = (torch.linspace(-1, high, 64, device=device).view(8, 8) for high in (1, 2, 3))
    image, heads, row = x.view(1, 1, 8, 8), x.view(1, 2, 4, 8), y[0]
    indices, leaf = torch.tensor([3, 1], device=device), x.clone().requires_grad_()

    def autocast_matmul() -> Any:
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            return x @ y

    return {
        "zeros": lambda: torch.zeros(8, 8, device=device),
        "view": lambda: x.view(64),
        "slice": lambda: x[2:5],
        "add": lambda: x + y,
        "add scalar": lambda: x + 1,
        "in place": lambda: out.copy_(x).abs_(),
        "out=": lambda: torch.mul(x, y, out=out),
        "sum": lambda: x.sum(0),
        "item": lambda: row[1].item(),
        "cast": lambda: x.half(),
        "cat": lambda: torch.cat([x, y, x]),
        "index": lambda: x[indices],
        "dropout": lambda: F.dropout(x, 1e-12),
        "linear": lambda: F.linear(x, y, row),
        "einsum": lambda: torch.einsum("ij,kj->ik", x, y),
        "layer_norm": lambda: F.layer_norm(x, (8,), row, row),
        "rms_norm": lambda: F.rms_norm(x, (8,), row),
        "cross_entropy": lambda: F.cross_entropy(x[:2], indices),
        "conv2d": lambda: F.conv2d(image, image),
        "attention": lambda: F.scaled_dot_product_attention(heads, heads, heads),
        "autocast matmul": autocast_matmul,
        "mul and backward": lambda: torch.autograd.grad(leaf * y, leaf, x)[0],
    }


def _microseconds(contenders: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The best of several short bursts. Contenders take turns, so that a noisy moment hits both."""
    import torch

    calls = 100
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for place, work in enumerate(contenders):
            torch.accelerator.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            best[place] = min(best[place], (time.perf_counter() - start) / calls * 1e6)
    return best


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lowland bench device", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)

    import torch

    import lowland.device

    lowland.device.register()
    backing = lowland.device.backing_device()
    plain, labelled = _cases(backing), _cases(torch.device("npu", 0))
    if backing.type == "cuda":  # PyTorch differentiates on one accelerator only
        del plain["mul and backward"]
    results = {}
    for name in plain:
        torch.testing.assert_close(labelled[name](), plain[name](), check_device=False)
        on_backing, on_npu = _microseconds([plain[name], labelled[name]], max(1, options.rounds))
        results[name] = {"backing_us": on_backing, "npu_us": on_npu, "extra_us": on_npu - on_backing}
    if options.json:
        print(json.dumps({"backend": backing.type, "torch": torch.__version__, "operators": results}))
        return 0
    print(f"{'microseconds':18}{backing.type:>8}{'npu':>8}{'extra':>8}")
    for name, times in results.items():
        print(f"{name:18}" + "".join(f"{value:8.1f}" for value in times.values()))
    return 0
