"""Compiled code reads an operator's result by the strides that tracing foretold. For `npu` PyTorch foretells those of
no device in particular, while the result comes from the CPU's kernel or CUDA's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowland import device
from lowland.device import shim


def hint_backing(registrations: Any) -> None:
    original = registrations.device_hint

    @functools.wraps(original)
    def device_hint(tensor: Tensor) -> str:
        kind = original(tensor)
        return device.backend() if kind == shim.label else kind

    registrations.device_hint = device_hint


def _on_backing(value: Any) -> Any:
    if not (isinstance(value, torch._subclasses.FakeTensor) and value.device.type == shim.label):
        return value
    return value.new_empty_strided(value.shape, value.stride(), device=device.backing_device(value.device.index))


def convolve_as_backing(fake_operators: Any) -> None:
    """A fake convolution asks these two whether its result has its channels last."""

    def asking_backing(original: Callable[..., Any]) -> Callable[..., Any]:
        def ask(*arguments: Any, **keywords: Any) -> Any:
            return original(*map(_on_backing, arguments), **{key: _on_backing(each) for key, each in keywords.items()})

        return ask

    for name in ("_select_conv_backend", "_conv_determine_backend_memory_format"):
        setattr(torch._C, name, asking_backing(getattr(torch._C, name)))


def with_strides(result: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Generated code calls this. It copies only where the strides were foretold wrongly."""
    if result.stride() == strides or result.ndim != len(strides):
        return result
    if all(size <= 1 or one == other for size, one, other in zip(result.shape, result.stride(), strides, strict=True)):
        return result
    return result.new_empty_strided(result.shape, strides).copy_(result)


def enforce_strides(ir: Any) -> None:
    original = ir.ExternKernel.codegen_size_asserts

    @functools.wraps(original)
    def codegen_size_asserts(node: Any, wrapper: Any) -> None:
        is_new = not (node.get_inputs_that_alias_output() or node.get_mutation_names())
        if is_new and ir.get_device_type(node) == shim.label and node.get_size():
            wrapper.add_import_once(f"from {__name__} import with_strides")
            name = node.get_name()
            wrapper.writeline(f"{name} = with_strides({name}, {wrapper.codegen_shape_tuple(node.get_stride())})")
        original(node, wrapper)

    ir.ExternKernel.codegen_size_asserts = codegen_size_asserts


def save_statistics_as_backing(decompositions: Any) -> None:
    """In evaluation the CPU's batch norm saves no statistics, and every other device's does."""
    original = decompositions.native_batch_norm_helper

    @functools.wraps(original)
    def native_batch_norm_helper(input: Tensor, *arguments: Any) -> Any:
        output, mean, factor, *running = original(input, *arguments)
        is_training = arguments[4]
        if not is_training and input.device.type == "npu" and device.backend() == "cpu":
            mean, factor = mean.new_zeros(0), factor.new_zeros(0)
        return output, mean, factor, *running

    decompositions.native_batch_norm_helper = native_batch_norm_helper


def fall_back_on_zeros(fake_tensors: Any) -> None:
    """An operator with no fake kernel is run on zeros. PyTorch would make them from the fake tensors themselves, which
    the device refuses for having no memory."""
    original = fake_tensors.run_fallback_kernel

    def as_zeros(value: Any) -> Any:
        if not (isinstance(value, fake_tensors.FakeTensor) and value.device.type == shim.label):
            return value
        shape, dtype, where = value.shape, value.dtype, value.device
        with fake_tensors.no_dispatch():
            return torch.zeros(shape, dtype=dtype, device=where)

    @functools.wraps(original)
    def run_fallback_kernel(mode: Any, operator: Any, arguments: Any, *rest: Any) -> Any:
        return original(mode, operator, list(map(as_zeros, arguments)), *rest)

    fake_tensors.run_fallback_kernel = run_fallback_kernel
