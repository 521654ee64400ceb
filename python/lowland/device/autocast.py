"""Which operators `torch.autocast("npu")` casts, by Ascend's table. src/torch/autocast.cpp applies it."""

from typing import Any

from lowland.device import shim
from lowland.device.dispatcher import implement

_LOWER_PRECISION = """
    _convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution cudnn_convolution cudnn_convolution_transpose einsum
    gru_cell linalg_multi_dot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1
    frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss
    nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim pdist poisson_nll_loss pow.Scalar
    pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan
    triplet_margin_loss
"""
# Unless the call names a dtype.
_FLOAT32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"


def _refuse(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast: use binary_cross_entropy_with_logits or "
        "BCEWithLogitsLoss, or call them with autocast disabled"
    )


def register() -> None:
    # In the order of the shim's `Cast`.
    for rule, names in enumerate((_LOWER_PRECISION, _FLOAT32, _FLOAT32_RESULT, _WIDEST)):
        for name in names.split():
            shim.autocast(f"aten::{name}", rule)
    implement("binary_cross_entropy", _refuse, "AutocastPrivateUse1")
