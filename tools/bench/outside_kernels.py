"""Times other projects' kernels at serving sizes, each beside the PyTorch reference of its own test.

lowland run -m tools.bench.outside_kernels path/to/vllm-ascend path/to/triton-ascend
"""

import argparse
import ast
import functools
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torch_npu

from lowland.cli import positive
from tools.bench import kernel_modules, pairs
from tools.bench.pairs import Pair

TOKENS = 1024
CASES: dict[str, Callable[[], Pair]] = {}
folders: dict[str, Path] = {}


def case(build: Callable[[], Pair]) -> Callable[[], Pair]:
    CASES[build.__name__] = build
    return build


@functools.cache
def definitions(folder: str, pattern: str) -> Any:
    """A file's imports, functions and constants, without the demonstration that it runs at its top level."""
    (path,) = folders[folder].glob(pattern)
    tree = ast.parse(path.read_text())
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
    last = max(index for index, node in enumerate(tree.body) if isinstance(node, ast.FunctionDef))
    tree.body = [node for node in tree.body[: last + 1] if isinstance(node, (*kinds, ast.Assign))]
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(tree, str(path), "exec"), vars(module))
    return module


def vllm_test(name: str) -> Any:
    return definitions("vllm", f"test_{name}.py")


def tutorial(number: int) -> Any:
    return definitions("tutorials", f"{number:02}-*.py")


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, device="npu").to(dtype)


@case
def muls_add() -> Pair:
    x, y = randn(TOKENS, 4096), randn(TOKENS, 4096)
    return lambda: vllm_test("muls_add").muls_add_triton(x, y, 0.75), lambda: x * 0.75 + y


@case
def swiglustep() -> Pair:
    test, x = vllm_test("swiglustep"), randn(TOKENS, 2560)
    return lambda: test.swiglustep_forward_triton(x, limit=7.0), lambda: test._swiglustep_reference(x)


@case
def l2norm() -> Pair:
    x = randn(1, TOKENS, 16, 128, dtype=torch.float32)
    return lambda: vllm_test("l2norm").l2norm_fwd(x), lambda: F.normalize(x, dim=-1)


@case
def gdn_gating() -> Pair:
    test = vllm_test("fused_gdn_gating")
    inputs = {"A_log": randn(32), "a": randn(4 * TOKENS, 32), "b": randn(4 * TOKENS, 32), "dt_bias": randn(32)}
    return lambda: test.fused_gdn_gating_patch(**inputs), lambda: test.fused_gdn_gating_pytorch(**inputs)


def rope(neox: bool) -> Pair:
    test, angles = vllm_test("rope"), randn(TOKENS, 64, dtype=torch.float32)
    inputs = randn(TOKENS, 32, 128), randn(TOKENS, 8, 128), angles.cos().bfloat16(), angles.sin().bfloat16(), 128, neox
    kernel = functools.partial(test.rope_forward_triton, *inputs[:4], rope_dim=128, is_neox_style=neox)
    return kernel, lambda: test._rope_pytorch_native(*inputs)


CASES["rope_neox"] = lambda: rope(True)
CASES["rope_interleaved"] = lambda: rope(False)


@case
def qkv_rmsnorm_rope() -> Pair:
    test, gains = vllm_test("split_qkv_tp_rmsnorm_rope"), (randn(n, dtype=torch.float32) for n in (4096, 1024))
    inputs = randn(TOKENS, 6144), *gains, 4096, 1024, 128, 128, 1e-6, 1, randn(TOKENS, 64), randn(TOKENS, 64)
    return lambda: test._fused_impl(*inputs), lambda: test._reference_impl(*inputs)


@case
def qkv_rmsnorm_mrope() -> Pair:
    test, sections = vllm_test("split_qkv_rmsnorm_mrope"), [24, 20, 20]
    qkv, q_gain, k_gain, turns = randn(TOKENS // 4, 3072), randn(128), randn(128), randn(3, TOKENS // 4, 128)
    cos, sin = (half.contiguous() for half in turns.chunk(2, dim=-1))
    return (
        lambda: torch.ops.vllm.triton_split_qkv_rmsnorm_mrope(
            qkv, q_gain, k_gain, turns, 16, 4, 128, 1e-6, sections, False, 128
        ),
        lambda: test.naive_split_qkv_rmsnorm_mrope(
            qkv, q_gain, None, k_gain, None, cos, sin, 16, 4, 128, 1e-6, sections, 128
        ),
    )


@case
def clear_states() -> Pair:
    states, keep = randn(64, 8, 128, 128), torch.arange(64, device="npu") % 2 == 0
    copy = states.clone()

    def reference() -> torch.Tensor:
        copy[~keep, ...] = 0
        return copy

    return lambda: (vllm_test("clear_ssm_states").clear_ssm_states(states, keep), states)[1], reference


def delta_rule(name: str, tokens: int, **options: Any) -> Pair:
    test = vllm_test(name + "_npu")
    q, k, v, g = (randn(1, tokens, 16, 128, dtype=torch.float16) for _ in range(4))
    g, beta = F.logsigmoid(g), randn(1, tokens, 16, dtype=torch.float16).sigmoid()
    state = torch.zeros(1, 16, 128, 128, device="npu")
    options |= {"use_qk_l2norm_in_kernel": True, "cu_seqlens": torch.tensor([0, tokens], device="npu")}
    return (
        lambda: getattr(test, name)(q=q, k=k, v=v.clone(), g=g, beta=beta, initial_state=state, **options)[0],
        lambda: test.naive_recurrent_kda(test.reference_l2norm(q), test.reference_l2norm(k), v, g, beta)[0],
    )


CASES["chunk_kda"] = lambda: delta_rule("chunk_kda", 256)
CASES["recurrent_kda"] = lambda: delta_rule("fused_recurrent_kda", 32, inplace_final_state=False)


@case
def lightning_attention() -> Pair:
    test = vllm_test("lightning_attn")
    q, k, v = (randn(1, 8, 256, 128) * 0.1 for _ in range(3))
    decay, history = test._rand_decay(8, "npu").view(1, 8, 1, 1), torch.zeros(1, 8, 128, 128, device="npu")
    return (
        lambda: test.lightning_attention_npu_(q, k, v, decay, history.clone())[0],
        lambda: test._naive_triton_lightning_attention(q, k, v, decay, history)[0],
    )


@case
def invariant_matmul() -> Pair:
    x, y = randn(TOKENS // 2, 2048), randn(2048, 1024)
    return lambda: vllm_test("batch_invariant_ops").matmul_persistent(x, y), lambda: (x.float() @ y.float()).to(x.dtype)


@case
def invariant_linear() -> Pair:
    x, weight = randn(32, 2048), randn(2048, 2048)
    kernel = vllm_test("batch_invariant_ops").linear_persistent
    return lambda: kernel(x, weight), lambda: (x.float() @ weight.float().T).to(x.dtype)


@case
def invariant_mean() -> Pair:
    x = randn(TOKENS, 4096)
    kernel = vllm_test("batch_invariant_ops").mean_dim
    return lambda: kernel(x, dim=-1, dtype=x.dtype), lambda: x.float().mean(dim=-1).to(x.dtype)


@case
def invariant_rms_norm() -> Pair:
    x, gain = randn(TOKENS, 4096), randn(4096)

    def reference() -> torch.Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(dim=-1, keepdim=True) + 1e-6) * gain.float()).to(x.dtype)

    return lambda: vllm_test("batch_invariant_ops").rms_norm(x, gain, eps=1e-6), reference


@case
def softmax() -> Pair:
    x = randn(1823, 781, dtype=torch.float32)
    return lambda: tutorial(2).softmax(x, None), lambda: torch.softmax(x, 1)


@case
def layer_norm() -> Pair:
    inputs = randn(TOKENS, 4096), (4096,), randn(4096), randn(4096)
    return lambda: tutorial(3).layer_norm(*inputs), lambda: F.layer_norm(*inputs)


@case
def attention() -> Pair:
    q, k, v = (randn(1, 8, TOKENS, 64) * 0.5 for _ in range(3))
    return (
        lambda: tutorial(4).attention(q, k, v, False, 0.5, 64, 128),
        lambda: torch_npu.npu_fusion_attention(q, k, v, 8, input_layout="BNSD", scale=0.5)[0],
    )


@case
def matmul_leaky_relu() -> Pair:
    inputs = randn(512, 512, dtype=torch.float16), randn(512, 512, dtype=torch.float16), "leaky_relu_custom"
    return lambda: tutorial(5).matmul(*inputs), lambda: tutorial(5).torch_matmul(*inputs)


@case
def gather() -> Pair:
    inputs = randn(1000, 1024, dtype=torch.float32), torch.randint(1000, (4321,), dtype=torch.int32, device="npu")
    return lambda: tutorial(9).triton_gather(*inputs), lambda: tutorial(9).torch_gather(*inputs)


@case
def gather_sorted() -> Pair:
    inputs = tutorial(10).generate_inputs((4321,), (1000, 1024), torch.float32)
    return lambda: tutorial(10).triton_gather_sorted(*inputs), lambda: tutorial(10).torch_gather_sorted(*inputs)


@case
def time_bias_forward() -> Pair:
    rab = tutorial(11)
    stamps = rab.create_timestamps(250, 250, rab.create_past_valid_lens(2, 250).int()).int().npu()
    inputs = rab.create_timestamps_weights(8).float().npu(), stamps, rab.BUCKET_DIVISOR
    return lambda: rab.rab_time_forward_triton(*inputs), lambda: rab.rab_time_forward_golden(*inputs)


@case
def time_bias_backward() -> Pair:
    rab = tutorial(11)
    inputs = rab.create_rab_time_grad(8, 2, 500).float().npu(), rab.create_bucket_timestamps(2, 250).int().npu()
    return lambda: rab.rab_time_backward_triton(*inputs), lambda: rab.rab_time_backward_golden(*inputs)


def hstu(backward: bool) -> Pair:
    test = tutorial(12)
    test.data_type = torch.float32  # its functions read this from its demonstration
    grad, q, k, v, bias, mask, longest, starts = test.jagged_data_gen(2, TOKENS, 2, 32, torch.float32)
    inputs = {"q": q.npu(), "k": k.npu(), "v": v.npu(), "seq_offsets": torch.tensor(starts, device="npu")}
    inputs |= {"max_seq_len": int(longest), "alpha": 1, "causal": True}
    if backward:
        return (
            functools.partial(test.triton_hstu_attention_bwd, grad=grad.npu(), **inputs),
            lambda: test.golden_bwd(grad, q, k, v, bias, mask, longest, starts, True, 0, False, torch.float32)[:3],
        )
    return (
        functools.partial(test.triton_hstu_attention_fwd, mask=mask.npu(), **inputs),
        lambda: test.gloden_fwd(q, k, v, mask, 1, starts, bias, longest, True, False, torch.float32),
    )


CASES["hstu_forward"] = lambda: hstu(False)
CASES["hstu_backward"] = lambda: hstu(True)


def main() -> None:
    global TOKENS
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vllm_ascend", type=Path, help="a checkout of vllm-project/vllm-ascend")
    parser.add_argument("triton_ascend", type=Path, help="a checkout of triton-lang/triton-ascend")
    parser.add_argument("--tokens", type=positive, default=TOKENS, help="the rows of most cases; a GPU needs thousands")
    pairs.add_options(parser)
    options = parser.parse_args()
    TOKENS = options.tokens
    folders["vllm"] = options.vllm_ascend.resolve() / "tests/e2e/nightly/single_node/ops/singlecard_ops/triton"
    folders["tutorials"] = options.triton_ascend / "third_party/ascend/tutorials"
    if missing := [folder for folder in folders.values() if not folder.is_dir()]:
        parser.error(f"{missing[0]} is not a folder")
    kernel_modules.make_importable(options.vllm_ascend.resolve())
    with torch.no_grad():
        pairs.compare(CASES, options, tolerance=0.02)


if __name__ == "__main__":
    main()
