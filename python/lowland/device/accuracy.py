"""Operators on 16-bit floats that accumulate in float32 and round once, where the backing's own kernels do not."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowland.device import half_products, shim
from lowland.device.dispatcher import Diversion, divert, dtype_set, implement_composite, names_with_kernel, overload

_HALVES = [torch.float16, torch.bfloat16]

# A name without an overload stands for all of them, `out=` and in-place forms included.
_WIDENED = """
    _segment_reduce_backward _unsafe_index_put _unsafe_masked_index_put_accumulate _upsample_bicubic2d_aa_backward
    _upsample_bilinear2d_aa_backward addbmm grid_sampler_2d grid_sampler_2d_backward grid_sampler_3d
    grid_sampler_3d_backward index_add.default index_add.out index_put.default index_reduce linalg_matrix_exp put
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward scatter_reduce segment_reduce
    unfold_backward upsample_bicubic2d_backward
"""
_WIDENED_ON = {
    "cpu": """
        _adaptive_avg_pool3d _adaptive_avg_pool3d_backward _embedding_bag_backward _log_softmax _trilinear
        _upsample_bicubic2d_aa _upsample_bilinear2d_aa avg_pool2d_backward avg_pool3d avg_pool3d_backward
        batch_norm_backward binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits col2im
        div.Tensor_mode div.out_mode div_.Tensor_mode embedding_dense_backward huber_loss huber_loss_backward
        log_softmax.int_out logit mse_loss_backward multi_margin_loss multi_margin_loss_backward
        multilabel_margin_loss_backward multilabel_margin_loss_forward native_batch_norm_backward
        native_layer_norm_backward nll_loss2d_forward nll_loss_forward polygamma prod reflection_pad1d_backward
        reflection_pad2d_backward reflection_pad3d_backward rrelu_with_noise rsqrt soft_margin_loss
        soft_margin_loss_backward special_i0e special_xlog1py trace upsample_bicubic2d upsample_trilinear3d xlogy
    """,
    "cuda": """
        cumprod cumsum scatter_add upsample_bilinear2d_backward upsample_linear1d_backward upsample_trilinear3d_backward
    """,
}
# The CPU's round the statistics that they save for the backward pass.
_NORMALISATIONS = """
    _batch_norm_no_update.default _batch_norm_with_update.default _native_batch_norm_legit.default
    _native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training.default native_batch_norm.default
    native_layer_norm.default
"""
# oneDNN's accumulate in float32, on processors for which it has them.
_CONVOLUTIONS = "_convolution convolution_backward"


@functools.cache
def _overloads() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for name in names_with_kernel("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"):
        found.setdefault(name.partition(".")[0].removesuffix("_"), set()).add(name)
    return found


def _expanded(*tables: str) -> set[str]:
    names = [name for table in tables for name in table.split()]
    forms = {form for name in names if "." not in name for form in _overloads()[name]}
    return forms | {name.removesuffix(".default") for name in names if "." in name}


def widened_operators() -> set[str]:
    return _expanded(_WIDENED, *_WIDENED_ON.values(), _NORMALISATIONS, _CONVOLUTIONS)


def _scratch_for(target: Tensor) -> Tensor:
    """Only what is indexed is filled in, so that a small update of a large tensor stays cheap."""
    return torch.empty_like(target, dtype=torch.float32)


def _index_add_(
    operator: torch._ops.OpOverload, target: Tensor, dim: int, index: Tensor, source: Tensor, **options: Any
) -> Tensor:
    if source.dtype is not target.dtype or index.dtype not in (torch.int32, torch.int64) or index.dim() > 1:
        return operator(target, dim, index, source, **options)
    rows = index.long()
    scratch = _scratch_for(target).index_copy_(dim, rows, target.index_select(dim, rows).float())
    operator(scratch, dim, rows, source.float(), **options)
    return target.index_copy_(dim, rows, scratch.index_select(dim, rows).to(target.dtype))


def _index_put_(
    operator: torch._ops.OpOverload, target: Tensor, indices: list[Tensor | None], values: Tensor, *options: Any
) -> Tensor:
    if values.dtype is not target.dtype:
        return operator(target, indices, values, *options)
    read, write = torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default
    scratch = write(_scratch_for(target), indices, read(target, indices).float())
    operator(scratch, indices, values.float(), *options)
    return write(target, indices, read(scratch, indices).to(target.dtype))


DIVERSIONS = [
    Diversion("index_add_", _HALVES, _index_add_),
    Diversion("index_put_ _index_put_impl_", _HALVES, _index_put_),
    Diversion("_fft_r2c", [torch.bfloat16], lambda operator, signal, *rest: operator(signal.float(), *rest), "cpu"),
]


def _transform(operator: torch._ops.OpOverload, signal: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """PyTorch lets only CUDA tensors into a Fourier transform of 16 bits. That of bfloat16 gives float32."""
    compute = functools.partial(operator._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    if signal.dtype not in (torch.float16, torch.complex32):
        return compute(signal.float() if signal.dtype is torch.bfloat16 else signal, *arguments, **keywords)
    result = compute(signal.to(torch.complex64 if signal.is_complex() else torch.float32), *arguments, **keywords)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def register() -> None:
    for name in (f"fft_{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")):
        implement_composite(name, functools.partial(_transform, overload(name)))


def start(backend: str) -> None:
    tables = [(_expanded(_WIDENED, _WIDENED_ON[backend]), _HALVES, False)]
    if backend == "cpu":
        slow = half_products.slow_dtypes()
        tables += [(_expanded(_NORMALISATIONS), _HALVES, True), (_expanded(_CONVOLUTIONS), slow, False)]
        divert(Diversion(" ".join(half_products.OPERATORS), slow, half_products.product))
    for names, dtypes, is_normalisation in tables:
        for name in names:
            shim.widen(f"aten::{name}", dtype_set(dtypes), is_normalisation)
