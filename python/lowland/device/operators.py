"""Decides how each operator runs on npu.

An operator with no registration here reaches the fallback, which runs the backing device's kernel. PyTorch prefers a
generic composite to a fallback, though, so those are registered one by one: they then run whole, with the backing's
own algorithm and at the price of one relabelling.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lowland._core import device as native
from lowland.device import half_products, lenient
from lowland.device.npu.streams import backing_stream
from lowland.device.overrides import implement

# Their CPU kernels only compute sizes and strides.
_VIEWS = ("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")

# Composites that must see the tensor's real device or identity.
_DECOMPOSED = {
    "_assert_tensor_metadata",
    "_has_same_storage_numel",
    "_pack_padded_sequence",
    "_pin_memory",
    "_unsafe_view",
    "is_pinned",
    "is_same_size",
    "lift",
    "resize_as_",
}

# Arguments that may be on another device than the rest, by operator. A CPU scalar always may.
_FOREIGN_ARGUMENTS = {
    **dict.fromkeys(("copy", "copy_", "_foreach_copy", "_foreach_copy_"), ("self", "src")),
    **dict.fromkeys(("index", "index_put", "index_put_", "_index_put_impl", "_index_put_impl_"), ("indices",)),
    **dict.fromkeys(("_unsafe_index", "_unsafe_index_put"), ("indices",)),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), ("targets", "input_lengths", "target_lengths")),
    **dict.fromkeys(("_foreach_addcdiv", "_foreach_addcdiv_", "_foreach_addcmul", "_foreach_addcmul_"), ("scalars",)),
    **dict.fromkeys(("bernoulli", "bernoulli_"), ("p",)),
}

# Above autograd, these pick a fused kernel by the name of the device. See _run_above_autograd.
_CHOOSE_BY_DEVICE = (
    *(f"{network}.{form}" for network in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")),
    "lstm_cell",
    "gru_cell",
)

_substitutes = torch.library.Library("lowland", "FRAGMENT")


def overload(name: str) -> torch._ops.OpOverload:
    """The ATen operator called `name` or `name.overload`."""
    packet, _, form = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), form or "default")


def names_with_kernel(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _only_changes_geometry(name: str, schema: torch.FunctionSchema) -> bool:
    if name.endswith("_"):
        return name in ("as_strided_", "detach_", "squeeze_", "t_", "transpose_", "unsqueeze_")
    return any(result.alias_info and not result.alias_info.is_write for result in schema.returns)


def _route_composites(backing_key: str, taken: set[str]) -> None:
    own = names_with_kernel(backing_key)
    explicit = names_with_kernel("CompositeExplicitAutograd") | names_with_kernel(
        "CompositeExplicitAutogradNonFunctional"
    )
    implicit = names_with_kernel("CompositeImplicitAutograd")
    with_foreign_arguments = {name for name in own if name.partition(".")[0] in _FOREIGN_ARGUMENTS}
    for full_name in explicit | (own & implicit) | with_foreign_arguments:
        name, _, form = full_name.partition(".")
        if name in _DECOMPOSED or name == "_lazy_clone" or full_name in taken:
            continue
        schema = torch._C._get_schema(f"aten::{name}", form)
        if _only_changes_geometry(name, schema):
            continue
        foreign = 0
        if allowed := _FOREIGN_ARGUMENTS.get(name):
            foreign = sum(1 << place for place, argument in enumerate(schema.arguments) if argument.name in allowed)
        native.route(f"aten::{name}", form, foreign)


class _Relabel(torch.autograd.Function):
    """Changes between the npu label and the backing's, in a way that autograd can follow."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, index: int) -> torch.Tensor:
        context.index = index
        context.set_materialize_grads(False)
        return _flip(tensor, index)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, None]:
        return None if gradient is None else _relabel(gradient, context.index), None


def _flip(tensor: torch.Tensor, index: int) -> torch.Tensor:
    return native.as_backing(tensor) if native.is_npu(tensor) else native.as_npu(tensor, index)


def _relabel(tensor: torch.Tensor, index: int) -> torch.Tensor:
    tracked = tensor.requires_grad and torch.is_grad_enabled()
    return _Relabel.apply(tensor, index) if tracked else _flip(tensor, index)


def _run_above_autograd(operator: torch._ops.OpOverload, *arguments: Any, **keywords: Any) -> Any:
    """Run a composite on the backing device with autograd recording there, so that it picks that device's kernels."""
    leaves = [leaf for argument in arguments for leaf in (argument if isinstance(argument, list) else (argument,))]
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if (
        any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return operator.decompose(*arguments, **keywords)  # someone is watching, and expects npu tensors
    # A packed sequence keeps its batch sizes on the CPU.
    devices = {tensor.device for tensor in tensors if not (tensor.is_cpu and tensor.dtype is torch.int64)}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {sorted(map(str, devices))}")
    index = devices.pop().index

    def to_backing(value: Any) -> Any:
        if isinstance(value, list):
            return [to_backing(item) for item in value]
        return _relabel(value, index) if native.is_npu(value) else value

    result = operator(*map(to_backing, arguments), **keywords)
    if isinstance(result, tuple):
        return tuple(_relabel(tensor, index) for tensor in result)
    return _relabel(result, index)


def _record_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    if (gpu_stream := backing_stream(stream)) is not None:
        native.as_backing(tensor).record_stream(gpu_stream)


def _can_take_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """Whether `tensor.data = source` works. Where it does not, `Module.to` unties shared weights."""
    return all(x.layout is torch.strided and not (x.is_meta or x.is_nested or x.is_quantized) for x in (tensor, source))


def _divert(full_name: str, dtypes: list[torch.dtype], kernel: Callable[..., Any]) -> None:
    """`kernel` gets the operator and the backing tensors if the first is of `dtypes`. Others never enter Python."""
    name, _, form = full_name.partition(".")
    operator = overload(full_name)
    _substitutes.define(str(operator._schema).removeprefix("aten::"))
    _substitutes.impl(full_name, functools.partial(kernel, operator), "CompositeExplicitAutograd")
    samples = [torch.empty(0, dtype=dtype, device="cpu") for dtype in dtypes]
    native.divert(f"aten::{name}", form, f"lowland::{name}", samples)


def register(backing_key: str) -> None:
    diverted: dict[str, tuple[list[torch.dtype], Callable[..., Any]]] = {}
    diverted |= dict.fromkeys(lenient.SUBTRACTIONS, ([torch.bool], lenient.subtract))
    if backing_key == "CPU":
        diverted |= dict.fromkeys(lenient.LONG_SUMS, (lenient.HALVES, lenient.in_float32))
        diverted["histc"] = lenient.INTEGERS, lenient.histogram
        diverted |= dict.fromkeys(half_products.OPERATORS, (half_products.slow_dtypes(), half_products.product))
    else:
        diverted |= dict.fromkeys(lenient.SCANS, (lenient.HALVES, lenient.scan))
    _route_composites(backing_key, {*lenient.KERNELS, *diverted})
    for name, (dtypes, substitute) in diverted.items():
        _divert(name, dtypes, substitute)
    for name in _VIEWS:
        native.share(f"aten::{name}", "")
    # On the CPU back end the extension shows attention its fused kernel more cheaply.
    attention = ["scaled_dot_product_attention"] if backing_key == "CUDA" else []
    for name in (*_CHOOSE_BY_DEVICE, *attention):
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            implement(name, functools.partial(_run_above_autograd, overload(name)), key)
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        implement("_has_compatible_shallow_copy_type", _can_take_data, key)
    implement("record_stream", _record_stream)
    for name, kernel in lenient.KERNELS.items():
        implement(name, kernel)
    implement("isclose", lenient.KERNELS["isclose"], "AutogradPrivateUse1")
    implement("_lazy_clone", torch.clone)
    # Saying no keeps nn.TransformerEncoder from packing its batch into a nested tensor.
    implement("_nested_tensor_from_mask_left_aligned", lambda tensor, mask: False)
