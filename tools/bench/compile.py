"""torch.compile of small models on `npu`, beside PyTorch's own compiler on the device that backs it.

    lowland run -m tools.bench.compile [--train] [MODEL ...]

It takes `transformers`, and downloads nothing. Caches start empty. Results are checked against eager first.
On a GPU the peer needs upstream Triton: `python -m tools.bench.compile --only cuda` times it in a process of its own.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

CACHES = tempfile.TemporaryDirectory()
os.environ |= {"TORCHINDUCTOR_CACHE_DIR": CACHES.name, "TRITON_CACHE_DIR": f"{CACHES.name}/triton"}

import sympy  # noqa: E402
import torch  # noqa: E402
import torch_npu  # noqa: E402, F401
import transformers  # noqa: E402

_TEXT = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 2, "intermediate_size": 1024}
_DECODER = _TEXT | {"vocab_size": 4000, "use_cache": False, "num_key_value_heads": 2, "head_dim": 64}
MODELS: dict[str, dict[str, Any]] = {
    "llama": _DECODER,
    "qwen3": _DECODER,
    "gpt2": {"n_embd": 384, "n_head": 6, "n_layer": 2, "use_cache": False},
    "bert": _TEXT,
    "vit": _TEXT,
    "resnet": {"layer_type": "basic", "depths": [1, 1, 1], "hidden_sizes": [64, 128, 256]},
    "convnext": {"num_stages": 2, "depths": [1, 1], "hidden_sizes": [96, 192]},
    "regnet": {"depths": [1, 1], "hidden_sizes": [64, 128], "groups_width": 16},
}


def step_of(model: Any, example: torch.Tensor, train: bool) -> Callable[[], list[torch.Tensor]]:
    def step() -> list[torch.Tensor]:
        with torch.set_grad_enabled(train):
            results = [model(example).last_hidden_state]
            if train:
                gradients = torch.autograd.grad(
                    results[0].sin().mean(), list(model.parameters()), materialize_grads=True
                )
                results.append(torch.cat([each.flatten() for each in gradients]))
        if example.device.type != "cpu":
            torch.get_device_module(example.device).synchronize()
        return results

    return step


def seconds(step: Callable[[], Any]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(name: str, devices: list[str], train: bool) -> list[tuple[float, float]]:
    """For each device, the seconds to the first result and those of a later call."""
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **MODELS[name])).eval()
    example = torch.randint(4000, (4, 128)) if model.main_input_name == "input_ids" else torch.randn(2, 3, 224, 224)
    expected, steps, firsts = step_of(model, example, train)(), [], []
    for _ in range(2):  # the first imports what the model needs, for whichever device goes first
        torch._dynamo.reset()
        tracing = seconds(step_of(torch.compile(model, backend="aot_eager", dynamic=False), example, train))
    print(f"{name:9} tracing, which no back end can shorten: {tracing:.1f} s")
    torch._dynamo.reset()
    for device in devices:
        sympy.core.cache.clear_cache()  # or the second device would find its indices simplified
        steps.append(step_of(torch.compile(copy.deepcopy(model).to(device), dynamic=False), example.to(device), train))
        firsts.append(seconds(steps[-1]))
        for found, wanted in zip(steps[-1](), expected, strict=True):
            torch.testing.assert_close(found.cpu(), wanted, rtol=0, atol=2e-3 * wanted.abs().max().item())
    rounds = [[min(seconds(step) for _ in range(3)) for step in steps] for _ in range(7)]
    return list(zip(firsts, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--train", action="store_true", help="time the backward pass too")
    parser.add_argument("--only", help="time this device alone")
    options = parser.parse_args()
    devices = [options.only] if options.only else ["npu", "cpu"]
    torch.backends.cudnn.allow_tf32 = False
    for device in devices:  # what a process pays once, such as C++'s precompiled header
        once = seconds(lambda device=device: torch.compile(lambda x: x + 1)(torch.ones(9, device=device)))
        print(f"a first graph on {device}: {once:.1f} s")
    ratios = []
    for name in options.models:
        times = measure(name, devices, options.train)
        each = (
            f"{device}: first {first:5.1f} s, then {later * 1e3:6.2f} ms"
            for device, (first, later) in zip(devices, times, strict=True)
        )
        print(f"{name:9}", "   ".join(each), flush=True)
        ratios.append([peer / ours for ours, peer in zip(times[0], times[-1], strict=True)])
    if not options.only:
        sooner, faster = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"npu's first result comes {sooner:.1f} times sooner, and it runs {faster:.2f} times as fast")


if __name__ == "__main__":
    main()
