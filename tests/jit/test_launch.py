"""Binding, specialising and recompiling."""

import ast
import gc
import importlib.metadata
import os
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch._subclasses import FakeTensorMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.cache import FileCacheManager, get_cache_manager


@triton.jit
def put(out, value, SCALE: tl.constexpr = 1):
    tl.store(out + tl.program_id(0), value * SCALE)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (7, "i32"),
        (-(1 << 31), "i32"),
        (1 << 31, "i64"),
        (1 << 63, "u64"),
        (1, "constexpr"),
        (True, "u1"),
        (0.5, "fp32"),
        (np.int64(9), "i32"),
        (np.float32(1.5), "fp32"),
        (tl.constexpr(3), "constexpr"),
    ],
)
def test_the_type_of_a_scalar(value, name):
    out = torch.zeros(1, dtype=torch.float64)
    assert put[(1,)](out, value).src.signature["value"] == name
    assert out.item() == float(value)


def test_what_shares_a_specialisation():
    x = torch.zeros(8)
    kernel = put[(1,)](x, 2, 1)
    assert put[(1,)](x[1:], 32, SCALE=1, multibuffer=True, enable_fp_fusion=None) is kernel
    assert put.warmup(torch.float32, 3, grid=(1,)) is not None
    others = [put[(1,)](x, 2, True), put[(1,)](x, 2, 1.0), put[(1,)](x.half(), 2), put[(1,)](x.npu(), 2)]
    assert len({kernel, *others, put[(1,)](x, 2, lowering="plain")}) == 6


def test_annotations_and_do_not_specialize():
    @triton.jit(do_not_specialize=["n"])
    def kernel(out, n, wide: tl.int64, exact: tl.float64):
        tl.store(out, (wide << 40) + n + exact)

    out = torch.zeros(1, dtype=torch.float64)
    assert kernel[(1,)](out, 5, 0, 0) is kernel[(1,)](out, 1, 2, 0.1)
    assert out.item() == (2 << 40) + 1 + 0.1


def test_grids():
    out = torch.zeros(6)
    put[(0, 5)](out, 9)
    assert not out.any()
    put[lambda meta: [torch.tensor(meta["SCALE"] + meta["value"])]](out, value=2, SCALE=3)
    assert out.tolist() == [6] * 5 + [0]


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "strip",
    [FakeTensorMode().from_tensor, torch._to_functional_tensor, lambda x: torch._efficientzerotensor(x.shape), freed],
    ids=["fake", "functional", "zero", "freed"],
)
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_tensor_without_memory_is_refused_where_it_is_used(strip):
    @triton.jit
    def copy_if(out, sources, WANTED: tl.constexpr):
        tl.store(out, tl.load(sources[1]) if WANTED else 7)

    out, tensor = torch.zeros(1), strip(torch.ones(4))
    with pytest.raises(ValueError, match=r"test_launch.py:\d+: copy_if uses `sources`, a tensor that has elements but"):
        copy_if[(1,)](out, (3, tensor), True)
    copy_if.warmup(out, (3, tensor), True, grid=(1,))
    copy_if[(0,)](out, (3, tensor), True)
    assert out.item() == 0
    copy_if[(1,)](out, (3, tensor), False)
    assert out.item() == 7


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize(
    "wrap", [lambda x: x, OnlyDLPack, lambda x: types.SimpleNamespace(data_ptr=lambda: x.ctypes.data, dtype=tl.int16)]
)
def test_arrays_of_other_libraries(wrap):
    array = np.zeros(4, np.int16)
    put[(2,)](wrap(array[1:]), 7)
    assert array.tolist() == [0, 7, 7, 0]


def test_a_read_only_array_is_not_written():
    with pytest.raises(triton.CompilationError, match="read-only"):
        put[(1,)](np.frombuffer(b"1234", np.int32), 7)


def test_none_tuples_and_empty_tensors():
    @triton.jit
    def kernel(out, terms, bias, unused):
        total = 0.0 if bias is None else tl.load(bias)
        for pointer, weight in terms:
            total += tl.load(pointer) * weight
        tl.store(out, total)

    out, one = torch.zeros(1, device="npu"), torch.ones(1, device="npu")
    kernel[(1,)](out, [(one, 2), (one * 3, 0.5)], None, torch.empty(0))
    assert out.item() == 3.5


OFFSET = tl.constexpr(1)


class Settings:
    factor = 2


@triton.jit
def helper(x):
    return x + OFFSET


@triton.jit
def other_helper(x):
    return x - OFFSET


def test_a_change_to_anything_that_a_kernel_names_is_noticed(monkeypatch):
    extra = 0

    @triton.jit
    def kernel(out):
        tl.store(out, helper(10) * Settings.factor + extra)

    def result():
        out = torch.zeros(1)
        kernel[(1,)](out)
        return out.item()

    module, key = sys.modules[__name__], kernel.cache_key
    assert result() == 22
    monkeypatch.setattr(module, "OFFSET", tl.constexpr(2))
    assert result() == 24 and kernel.cache_key != key
    monkeypatch.setattr(module, "helper", other_helper)
    assert result() == 16
    monkeypatch.setattr(Settings, "factor", 3)
    assert result() == 24
    extra = 100
    assert result() == 124
    monkeypatch.setattr(other_helper, "src", other_helper.src.replace("-", "*"))
    assert result() == 160


def test_subclasses_and_hooks_see_every_launch():
    class Doubling(triton.JITFunction):
        def run(self, out, value, **kwargs):
            return super().run(out, 2 * value, **kwargs)

    kernel, out, seen = Doubling(put.fn), torch.zeros(1), []
    kernel.add_pre_run_hook(lambda *args, **kwargs: seen.append((args[1], kwargs)))
    kernel[(1,)](out, 4, SCALE=10)
    assert out.item() == 80 and seen == [(8, {"SCALE": 10})]


def test_a_compiled_kernel_launches_again():
    out = torch.zeros(2, device="npu")
    kernel = put.warmup(out, 1, SCALE=3, num_warps=2, grid=(1,))
    assert not out.any() and (kernel.name, kernel.metadata.num_warps) == ("put", 2) and "store" in kernel.asm["ttir"]
    kernel[(2, 1, 1)](out, 5, 3)
    kernel[(1, 1, 1)](out, 2)
    assert out.tolist() == [6, 15]


def test_compiling_from_a_signature():
    kernel = triton.compile(ASTSource(put, {"out": "*bf16", "value": "i64"}, {"SCALE": 2}), GPUTarget("cpu", 0, 0))
    assert "param *bf16" in kernel.asm["ttir"] and "put" in kernel.asm["c"]


def test_threads_compile_and_launch_at_once():
    kernel, outs = triton.jit(put.fn), torch.zeros(4, 1)

    def work(index):
        for value in range(200):
            kernel[(1,)](outs[index], value, index % 2 + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert outs.flatten().tolist() == [199, 398, 199, 398]


def test_launches_keep_nothing_alive():
    kernel, out = triton.jit(put.fn), np.zeros(1)
    kernel[(1,)](out, 2)
    kernel[lambda meta: (1,)](out, 2)
    references = weakref.ref(kernel), weakref.ref(out)
    del kernel, out
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_dumping_and_the_plain_lowering(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWLAND_DUMP", str(tmp_path))
    monkeypatch.setenv("LOWLAND_LOWERING", "plain")
    kernel = triton.jit(put.fn)[(1,)](torch.zeros(1), 2)
    dumped = {path.suffix[1:]: path.read_text() for path in sorted(tmp_path.iterdir())}
    passes = {name[3:]: text for name, text in dumped.items() if name[0].isdigit()}
    assert {name: dumped[name] for name in kernel.asm} == kernel.asm
    assert passes["describe-tiles"] == kernel.asm["optimised"] and "lower-to-loops" in passes
    assert "simplify-variables" not in passes
    assert kernel.options.lowering == "plain"


def test_printing(capfd):
    @triton.jit
    def kernel(x):
        tl.static_print(f"compiling for {x.dtype}")
        print("x", tl.load(x + tl.arange(0, 2)))

    kernel[(1,)](torch.tensor([5, 6]))
    assert capfd.readouterr().out.splitlines() == [
        "compiling for pointer<int64>",
        "pid (0, 0, 0) idx (0) x: 5",
        "pid (0, 0, 0) idx (1) x: 6",
    ]


def test_the_driver_describes_an_ascend_chip():
    import triton.runtime.driver as module
    from triton.runtime.driver import driver

    torch.zeros(1, device="npu")
    assert module.active is driver.active and driver.active.get_current_target().backend == "npu"
    properties = driver.active.utils.get_device_properties("npu")
    assert properties["num_vectorcore"] >= 2 * properties["num_aicore"] > 0
    assert set(properties) == {"max_shared_mem", "num_aicore", "num_vectorcore"}
    assert importlib.metadata.version("triton") == triton.__version__ == "3.9.0"


@pytest.mark.parametrize("kind", ["npu", "cuda", "cpu"])
def test_the_driver_has_both_vendors_keys_until_npu_is_used(monkeypatch, kind):
    monkeypatch.setattr("lowland.device.shim.started", lambda: False)
    monkeypatch.setattr("lowland.jit.host.driver.default_device", lambda: kind)
    properties = triton.runtime.driver.active.utils.get_device_properties(0)
    kernel = put.warmup(torch.float32, 3, grid=(1,))
    by_registers = properties["max_num_regs"] // (kernel.n_regs * properties["warpSize"] * 8)
    by_memory = properties["max_shared_mem"] // kernel.metadata.shared
    assert properties["multiprocessor_count"] * min(by_registers, by_memory) > 0 < properties["num_aicore"]


def test_only_a_kernel_with_a_product_asks_for_matrix_instructions(monkeypatch):
    @triton.jit
    def square(x, MULTIPLIES: tl.constexpr):
        at = x + 4 * tl.arange(0, 4)[:, None] + tl.arange(0, 4)
        tile = tl.load(at)
        tl.store(at, tl.dot(tile, tile) if MULTIPLIES else tile * tile)

    asked = []
    monkeypatch.setattr("lowland._core.cpu.products", lambda: asked.append(True) or "")
    for multiplies in (False, True):
        square[(1,)](torch.ones(16), multiplies)
        assert len(asked) == multiplies


class OwnManager(FileCacheManager):
    pass


def test_libraries_keep_files_through_a_cache_manager(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    first = get_cache_manager("ab01")
    paths = {"text": first.put(12, "text"), "bytes": first.put(b"\xff", "bytes")}
    first.put_group("both", paths)
    assert sorted(os.listdir(first.cache_dir)) == ["__grp__both", "bytes", "text"]
    os.remove(paths.pop("bytes"))

    monkeypatch.setenv("TRITON_CACHE_MANAGER", f"{__name__}:OwnManager")
    again, other = get_cache_manager("ab01"), get_cache_manager("ab02")
    assert type(again) is OwnManager and again.get_group("both") == paths
    assert Path(again.get_file("text")).read_text() == "12"
    assert other.get_group("both") is None and not other.has_file("text")


@pytest.mark.needs("g++")
def test_torch_compile_works_beside_these_names():
    def work(x):
        out = torch.empty_like(x)
        put[(len(x),)](out, 3)
        return x.sin() + out

    x = torch.randn(4)
    torch.testing.assert_close(torch.compile(work)(x), x.sin() + 3)


def test_a_kernel_inside_a_custom_operator():
    @torch.library.triton_op("lowland_tests::threes", mutates_args=())
    def threes(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        torch.library.wrap_triton(put)[(len(x),)](out, 3)
        return out

    assert threes(torch.zeros(2, device="npu")).tolist() == [3, 3]


def test_a_kernel_is_parsed_while_something_else_parses():
    """A collection runs Python in the midst of a parse, as another thread then may."""
    kernel, thresholds = triton.jit(put.fn), gc.get_threshold()

    def parse_below(depth):
        return parse_below(depth - 1) if depth else ast.parse("1")

    gc.callbacks.append(lambda *_: parse_below(20))
    gc.set_threshold(1)
    try:
        names = kernel.tree.name, kernel.parse().body[0].name
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert names == ("put", "put") and gc.isenabled()
