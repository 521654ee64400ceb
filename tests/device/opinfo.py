"""Runs PyTorch's own samples of each operator (OpInfo), forward and backward, against float64 on the CPU.

    lowland run -m tests.device.opinfo
    lowland run --cuda -m tests.device.opinfo --device cuda
    python -m tests.device.opinfo --device cuda --save cuda.json
    lowland run -m tests.device.opinfo --beside cuda.json

An error is the largest difference in a result or gradient, over the dtype's epsilon times the largest true value.
Importing the samples changes PyTorch's global settings, so this is a program of its own.
"""

import argparse
import contextlib
import functools
import json
import math
import multiprocessing
import random
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db, wrapper_set_seed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

import lowland.device

DTYPES = torch.float32, torch.float16, torch.bfloat16
# Their results are uninitialised, or they exist only for CUDA's own compiler or for sparse tensors.
_NO_SAMPLES = re.compile(
    r"(new_)?empty.*|resize_.*|jiterator.*|sparse\..*|to_sparse|torch\.ops\.aten\._\w+_attention_forward"
)


def name_of(operator):
    return ".".join(filter(None, (operator.name, operator.variant_test_name)))


OPERATORS = {name_of(each): each for each in op_db if not _NO_SAMPLES.fullmatch(name_of(each))}


def cases():
    """What CUDA supports."""
    return [
        (name, dtype) for name, each in OPERATORS.items() for dtype in DTYPES if dtype in each.supported_dtypes("cuda")
    ]


def _moved(sample, device, dtype, wanted):
    """With the same strides and offsets, and with `wanted` in place of `dtype`."""

    def move(value):
        if value is dtype:
            return wanted
        if not isinstance(value, torch.Tensor):
            return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
        whole = value.new_empty(0).set_(value.untyped_storage())
        whole = whole.to(device, wanted if value.dtype is dtype else value.dtype, copy=True)
        return whole.as_strided(value.shape, value.stride(), value.storage_offset()).requires_grad_(value.requires_grad)

    return tree_map(move, ((sample.input, *sample.args), sample.kwargs))


def _tensors(values):
    leaves = tree_flatten(values)[0]
    return [torch.as_tensor(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor | bool | int | float | complex)]


def _evaluate(operator, sample, device, dtype, wanted):
    arguments, keywords = _moved(sample, device, dtype, wanted)
    if operator.name == "tensor_split":  # whose indices stay on the host
        arguments = arguments[0], *sample.args
    leaves = [each for each in _tensors((arguments, keywords)) if each.requires_grad]
    result = operator(*arguments, **keywords)
    results = _tensors(result)
    if not leaves or not (
        tracked := [each for each in _tensors(sample.output_process_fn_grad(result)) if each.requires_grad]
    ):
        return results
    generator = torch.Generator().manual_seed(0)
    # Multiples of 1/16, which every dtype holds.
    weights = [(torch.randint(-32, 33, each.shape, generator=generator) / 16).to(each) for each in tracked]
    return results + _tensors(torch.autograd.grad(tracked, leaves, weights, allow_unused=True))


def _error(found, true, dtype):
    if found.shape != true.shape:
        return math.inf
    wide = torch.complex128 if true.is_complex() else torch.float64
    found, true = found.detach().cpu().to(wide), true.detach().cpu().to(wide)
    fits = true.abs() < torch.finfo(dtype).max
    if not fits.any():
        return 0.0
    largest = max(true[fits].abs().max().item(), torch.finfo(dtype).tiny)
    return (found - true)[fits].abs().nan_to_num(math.inf, math.inf).max().item() / largest / torch.finfo(dtype).eps


def _is_random(operator, sample):
    seeds = operator.op is wrapper_set_seed or "wrapper_set_seed" in getattr(
        getattr(operator.op, "__code__", 0), "co_names", ()
    )
    if "scaled_dot_product" in operator.name:
        return bool(sample.kwargs.get("dropout_p"))
    return seeds and "pool" not in operator.name


class _Steps(TorchDispatchMode):
    """Each ATen operator by itself, against float32. A formula of several rounds after each, on a card too."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.errors = dtype, {}

    def _widened(self, value):
        if isinstance(value, torch.Tensor):
            return value.to(torch.float32 if value.dtype is self.dtype else value.dtype, copy=True)
        return torch.float32 if value is self.dtype else value

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        is_exact = operator.is_view or re.search("empty|resize|set_|nextafter|view|_assert|ctc", operator.name())
        kinds = {each.dtype for each in _tensors((arguments, keywords))}
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if is_exact or is_random or operator.namespace != "aten" or self.dtype not in kinds or torch.complex32 in kinds:
            return operator(*arguments, **keywords)
        wide_arguments, wide_keywords = tree_map(self._widened, (arguments, keywords))
        result, true = operator(*arguments, **keywords), operator(*wide_arguments, **wide_keywords)
        pairs = zip(_tensors(result), _tensors(true), strict=True)
        errors = [_error(*pair, self.dtype) for pair in pairs if pair[0].dtype is self.dtype]
        self.errors[operator.name()] = max(self.errors.get(operator.name(), 0), *errors, 0)
        return result


def _worst(results, true, dtype):
    return max((_error(*pair, dtype) for pair in zip(results, true, strict=True)), default=0.0)


def _measure(name, dtype, options):
    operator, steps = OPERATORS[name], _Steps(dtype)
    tracked = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cuda")
    torch.manual_seed(0)
    samples = list(operator.sample_inputs("cpu", dtype, requires_grad=tracked))
    samples = random.Random(0).sample(samples, min(len(samples), options.samples or len(samples)))
    error = best = 0.0
    for sample in samples:
        found = _evaluate(operator, sample, options.device, dtype, dtype)
        if _is_random(operator, sample):
            continue
        true, single = (_evaluate(operator, sample, "cpu", dtype, each) for each in (torch.float64, torch.float32))
        rounded = [each.to(dtype) if each.dtype is torch.float32 else each for each in single]
        error, best = max(error, _worst(found, true, dtype)), max(best, _worst(rounded, true, dtype))
        if options.steps and dtype is not torch.float32:
            with steps:
                _evaluate(operator, sample, options.device, dtype, dtype)
    return {"samples": len(samples), "error": error, "best": best, "steps": steps.errors}


def measure(case, options):
    """`best` is the error of float32 on the CPU, rounded once. A random operator must only run."""
    if options.device == "npu":
        lowland.device.register()
    try:
        with warnings.catch_warnings(action="ignore"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return _measure(*case, options)
    except Exception as error:
        return {"raised": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}


def complaint(dtype, found, peer):
    if "raised" in found:
        return found["raised"] + (" (the other device raised too)" if "raised" in (peer or {}) else "")
    if rough := {name: round(error, 1) for name, error in found["steps"].items() if error > 1}:
        return f"rounds more than once: {rough}"
    is_single = dtype is torch.float32
    if not is_single and not peer:
        return None
    allowed = max(64 if is_single else 1, 2 * found["best"], 2 * (peer or {}).get("error", 0))
    return f"an error of {found['error']:.3g}, where {allowed:.3g} is allowed" if found["error"] > allowed else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="npu")
    parser.add_argument("--only", default=".*", help="a pattern for the operators' names")
    parser.add_argument("--cases", type=int, help="so many pairs of an operator and a dtype, instead of all")
    parser.add_argument("--samples", type=int, help="so many for each, instead of all")
    parser.add_argument("--steps", action="store_true", help="check that each ATen operator rounds once")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--beside", type=Path, help="allow twice the errors that another device has saved")
    options = parser.parse_args()
    chosen = [case for case in cases() if re.fullmatch(options.only, case[0])]
    chosen = random.Random(0).sample(chosen, options.cases or len(chosen))
    with contextlib.ExitStack() as stack:
        mapping = map
        if options.jobs > 1:
            mapping = stack.enter_context(ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))).map
        results = list(mapping(functools.partial(measure, options=options), chosen))
    found = {f"{name} {dtype}": result for (name, dtype), result in zip(chosen, results, strict=True)}
    if options.save:
        options.save.write_text(json.dumps(found))
    peers = json.loads(options.beside.read_text()) if options.beside else {}
    complaints = {key: complaint(case[1], found[key], peers.get(key)) for key, case in zip(found, chosen, strict=True)}
    failed = sorted(f"{key}: {text}" for key, text in complaints.items() if text)
    samples = sum(result.get("samples", 0) for result in results)
    print(*failed, f"{len(chosen) - len(failed)} of {len(chosen)} cases pass, with {samples} samples", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
