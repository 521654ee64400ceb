"""All that comes before multi-head latent attention (MLA), as one operator."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_indices, check_shape, not_built
from lowland.ops.attention.paged_cache import scatter
from lowland.ops.declaration import operator
from lowland.ops.matmul.quantised import npu_quant_matmul
from lowland.ops.quantisation.scaled import quantise_rows
from lowland.ops.rows.norms import normalise
from lowland.ops.rows.rotary import npu_interleave_rope


def _project(name: str, rows: Tensor, row_scales: Tensor | None, weight: Tensor, scales: Tensor | None) -> Tensor:
    """In float32."""
    if (scales is None) != (row_scales is None) or rows.dtype is not weight.dtype:
        raise ArgumentError(f"{name}, of {weight.dtype}, and its scales do not fit weight_quant_mode and {rows.dtype}")
    check_shape(name, weight, rows.shape[1], *weight.shape[-1:])
    if scales is None or row_scales is None:
        return (rows @ weight).float()
    return npu_quant_matmul(rows, weight, scales, pertoken_scale=row_scales.flatten(), output_dtype=torch.float32)


@operator(
    writes="kv_cache kr_cache",
    unbuilt={
        "Tensor?": "quant_scale_ckv quant_scale_ckr actual_seq_len k_nope_clip_alpha",
        "int?": """
            kv_cache_quant_mode query_quant_mode ckvkr_repo_mode quant_scale_repo_mode token_x_dtype weight_dq_dtype
            weight_uq_qr_dtype weight_dkv_kr_dtype kv_cache_dtype
        """,
    },
    refuses_gradient=True,
    opaque=True,
)
def npu_mla_prolog_v3(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-5,
    rmsnorm_epsilon_ckv: float = 1e-5,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Caches the tokens' latent keys, and gives their queries: in the latent space, and the rotated part.

    The third result is empty. With `query_norm_flag` the last two are the normalised low-rank query and its scales.
    """
    if cache_mode != "PA_BSND" or cache_index is None:
        raise not_built(f"cache_mode {cache_mode!r}" if cache_mode != "PA_BSND" else "a call without cache_index")
    check_choice("weight_quant_mode", weight_quant_mode, (0, 1, 2))
    check_axes("token_x", token_x, 2, 3)
    check_axes("weight_uk", weight_uk, 3)
    check_indices("cache_index", cache_index)
    leading, (heads, depth, rank), dtype = token_x.shape[:-1], weight_uk.shape, weight_uk.dtype
    check_shape("cache_index", cache_index, *leading)
    check_shape("rope_cos", rope_cos, *leading, *rope_cos.shape[-1:])
    check_shape("rope_sin", rope_sin, *rope_cos.shape)
    check_shape("weight_uq_qr", weight_uq_qr, *weight_uq_qr.shape[:1], heads * (depth + rope_cos.shape[-1]))
    check_shape("weight_dkv_kr", weight_dkv_kr, token_x.shape[-1], rank + rope_cos.shape[-1])
    rows, (cos, sin) = token_x.flatten(0, -2), (each.flatten(0, -2)[:, None].float() for each in (rope_cos, rope_sin))

    low = _project("weight_dq", rows, dequant_scale_x, weight_dq, dequant_scale_w_dq)
    low, steps = normalise(low, None, rmsnorm_gamma_cq, rmsnorm_epsilon_cq)[0] * qc_qr_scale, None
    if weight_quant_mode:
        check_shape("smooth_scales_cq", smooth_scales_cq, 1, low.shape[1])
        low, steps = quantise_rows(low if smooth_scales_cq is None else low * smooth_scales_cq, None)
    else:
        low = low.to(dtype)
    queries = _project("weight_uq_qr", low, steps, weight_uq_qr, dequant_scale_w_uq_qr).unflatten(1, (heads, -1))
    latent = torch.bmm(queries[..., :depth].to(dtype).transpose(0, 1), weight_uk).transpose(0, 1).contiguous()
    rotated = npu_interleave_rope(queries[..., depth:], cos, sin).to(dtype).contiguous()

    keys = _project("weight_dkv_kr", rows, dequant_scale_x, weight_dkv_kr, dequant_scale_w_dkv_kr)[:, None]
    normed = normalise(keys[..., :rank], None, rmsnorm_gamma_ckv, rmsnorm_epsilon_ckv)[0] * kc_scale
    pairs = [(normed.to(dtype), kv_cache), (npu_interleave_rope(keys[..., rank:], cos, sin).to(dtype), kr_cache)]
    scatter(pairs, "cache_index", cache_index.flatten(), "Norm")

    unused, no_steps = (rows.new_empty(0, dtype=torch.float32) for _ in range(2))
    norm = low.unflatten(0, leading) if query_norm_flag else low.new_empty(0)
    norm_steps = steps[:, None] if query_norm_flag and steps is not None else no_steps
    return latent.unflatten(0, leading), rotated.unflatten(0, leading), unused, norm, norm_steps
