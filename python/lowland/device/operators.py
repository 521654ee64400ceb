"""Decides how each operator runs on npu.

An operator with no registration here reaches the fallback, which runs the backing device's kernel. PyTorch prefers a
generic composite to a fallback, though, so those are registered one by one: they then run whole, with the backing's
own algorithm and at the price of one relabelling.
"""

from collections.abc import Iterable

import torch

from lowland.device import accuracy, attention, batch_norm, half_products, lenient, recurrent, shim
from lowland.device.cuda import kernels as cuda_kernels
from lowland.device.dispatcher import Diversion, device_key, divert, implement, implement_composite, names_with_kernel
from lowland.device.npu.streams import backing_stream

# Composites that must see the tensor's real device or identity.
_DECOMPOSED = {
    "_assert_tensor_metadata",
    "_has_same_storage_numel",
    "_pack_padded_sequence",
    "_pin_memory",
    "_unsafe_view",
    "convolution",  # torch.jit.trace records the `_convolution` inside it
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


def _diversions() -> list[Diversion]:
    return [*(cuda_kernels if shim.label == "cuda" else lenient).DIVERSIONS, *accuracy.DIVERSIONS]


def _only_changes_geometry(name: str, schema: torch.FunctionSchema) -> bool:
    if name.endswith("_"):
        return name in ("as_strided_", "detach_", "squeeze_", "t_", "transpose_", "unsqueeze_")
    return any(result.alias_info and not result.alias_info.is_write for result in schema.returns)


def _route(names: Iterable[str]) -> None:
    for full_name in names:
        name, _, form = full_name.partition(".")
        schema = torch._C._get_schema(f"aten::{name}", form)
        if name in _DECOMPOSED or _only_changes_geometry(name, schema):
            continue
        foreign = 0
        if allowed := _FOREIGN_ARGUMENTS.get(name):
            foreign = sum(1 << place for place, argument in enumerate(schema.arguments) if argument.name in allowed)
        shim.route(f"aten::{full_name}", foreign)


def _record_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    if not shim.is_capturing() and (gpu_stream := backing_stream(stream)) is not None:
        shim.as_backing(tensor).record_stream(gpu_stream)


def _can_take_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """Whether `tensor.data = source` works. Where it does not, `Module.to` unties shared weights."""
    return all(x.layout is torch.strided and not (x.is_meta or x.is_nested or x.is_quantized) for x in (tensor, source))


def _register_for_npu() -> None:
    implement_composite("_has_compatible_shallow_copy_type", _can_take_data)
    implement("record_stream", _record_stream)
    for name, kernel in (lenient.KERNELS | attention.KERNELS).items():
        implement(name, kernel)
    implement("isclose", lenient.KERNELS["isclose"], "AutogradPrivateUse1")


def register() -> None:
    """All that holds on both back ends, so that a library's own kernel for npu, which comes later, wins."""
    (cuda_kernels.register if shim.label == "cuda" else _register_for_npu)()
    implement("_lazy_clone", torch.clone)
    # Saying no keeps nn.TransformerEncoder from packing its batch into a nested tensor.
    implement("_nested_tensor_from_mask_left_aligned", lambda tensor, mask: False)
    recurrent.register()
    accuracy.register()

    routed = names_with_kernel("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    mixing = {name for name in routed | names_with_kernel("CPU") if name.partition(".")[0] in _FOREIGN_ARGUMENTS}
    routed |= {*half_products.OPERATORS}
    routed |= {name for diversion in _diversions() for name in diversion.operators.split()}
    routed |= accuracy.widened_operators()
    # On a CUDA build the shim has routed CUDA's operators already, but not said which of them may mix devices.
    _route(routed - names_with_kernel(device_key()) | mixing)


def start(backend: str) -> None:
    own_and_generic = names_with_kernel(backend.upper()) & names_with_kernel("CompositeImplicitAutograd")
    _route(own_and_generic - names_with_kernel(device_key()))
    for diversion in _diversions():
        if diversion.backend in (None, backend):
            divert(diversion)
    accuracy.start(backend)
    if backend == "cpu":
        recurrent.register_cells()
        for name, kernel in (half_products.WITH_OUT_DTYPE | batch_norm.KERNELS).items():
            implement(name, kernel)
