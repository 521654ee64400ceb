"""Hooks, the profiler, triton.tools and Gluon's refusal."""

import math
import time

import pytest
import torch
import triton
import triton.language as tl
import triton.profiler as proton
from triton.language.extra import libdevice
from triton.profiler import viewer
from triton.tools import ragged_tma
from triton.tools.mxfp import MXFP4Tensor, MXScaleTensor


def describe(grid, metadata, arguments):
    return {"name": f"fill {arguments['value']}", "bytes": 4 * grid[0]}


@triton.jit(launch_metadata=describe)
def fill(x, value):
    tl.store(x + tl.program_id(0), value)


def test_hooks_are_called_around_loads_and_launches():
    x, seen, knobs = torch.zeros(2, dtype=torch.int16), [], triton.knobs.runtime

    def note(metadata):
        seen.append((metadata.get(), x[0].item()))

    with knobs.scope():
        knobs.kernel_load_end_hook = lambda module, function, name, group, key: seen.append(name)
        knobs.launch_exit_hook = note
        knobs.launch_enter_hook.add(note)
        fill[(2,)](x, 5)
        knobs.launch_enter_hook.remove(note)
    fill[(2,)](x, 6)
    facts = {"name": "fill 5", "bytes": 8}
    assert seen == ["fill", (facts, 0), (facts, 5)]


def test_the_profiler_gives_a_tree_of_scopes_and_launches(tmp_path, capsys):
    x, launches = torch.zeros(3), []
    session = proton.start(str(tmp_path / "run"), hook="triton")
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.launch_enter_hook = launches.append
        with proton.scope("outer", {"flops16": 1e9}):
            time.sleep(0.01)
            fill[(3,)](x, 2)
            fill[(3,)](x, 2)
    proton.deactivate(session)
    with proton.scope("unseen"):
        fill[(3,)](x, 3)
    proton.finalize()
    tree, metrics = viewer.parse(["time/ms", "count", "bytes", "gflop16/s"], str(tmp_path / "run.hatchet"))
    (outer,) = tree.children
    (kernel,) = outer.children
    assert (kernel.name, kernel.values["count"], kernel.values["bytes"], len(launches)) == ("fill 2", 2, 24, 2)
    assert outer.values["time/ms"] >= 10 + kernel.values["time/ms"]
    assert outer.values["gflop16/s"] == pytest.approx(1e3 / outer.values["time/ms"])
    viewer.print_tree(tree, metrics)
    assert capsys.readouterr().out.endswith("    fill 2\n")
    with pytest.raises(NotImplementedError, match="shadow"):
        proton.start(context="python")
    with pytest.raises(ValueError, match="mismatch"):
        proton.exit_scope("outer")


def test_microscaling_formats():
    values = torch.tensor([[0.25, 0.26, -0.75], [2.5, 3.5, 5.0], [-100, math.nan, 1.3]])
    codes = MXFP4Tensor(values)
    assert codes.to(torch.float32).tolist() == [[0, 0.5, -1], [2, 4, 4], [-6, 6, 1.5]]
    assert codes.to_packed_tensor(1)[0].tolist() == [0x10, 0x0A]
    for dim in (0, 1):
        assert codes.unpack_packed_tensor(codes.to_packed_tensor(dim), dim, values.shape).equal(codes.data)
    scales = MXScaleTensor(torch.tensor([1, 3.9, 2.0**-130, 0, math.inf]))
    assert scales.data.tolist() == [127, 128, 0, 255, 255]
    assert scales.to(torch.float32)[:3].tolist() == [1, 2, 2.0**-127]
    torch.manual_seed(0)
    assert MXScaleTensor(size=200).random(0.5, 2).to(torch.float32).unique().tolist() == [0.5, 1, 2]
    assert MXFP4Tensor(size=(20, 20)).random().data.unique().tolist() == list(range(16))


def test_a_ragged_descriptor_keeps_to_its_slice():
    @triton.jit
    def kernel(source, target, start, size):
        rows = ragged_tma.load_ragged(source, start, size, [0, 0])
        ragged_tma.store_ragged(target, 1, 3, [0, 0], rows)
        ragged_tma.atomic_add_ragged(target, 5, 1, [0, 0], rows)

    source, target = torch.arange(32.0).view(8, 4), torch.full((8, 4), -1.0)
    want = target.clone()
    want[1:3], want[3], want[5] = source[4:6], 0, source[4] - 1
    kernel[(1,)](*(ragged_tma.create_ragged_descriptor(each, [4, 4]) for each in (source, target)), 4, 2)
    assert target.equal(want)


def test_gluon_imports_and_its_use_is_refused():
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl
    from triton.experimental.gluon.language.nvidia.hopper import tma

    @triton.autotune([triton.Config({"BLOCK": 4})], key=[])
    @gluon.jit
    def tuned(x, BLOCK: gl.constexpr):
        pass

    @gluon.jit(do_not_specialize=["x"])
    def kernel(x: gl.tensor | None, BLOCK: gl.constexpr = 4):
        tma.store_wait(0)

    assert gl.float32 is tl.float32
    with pytest.raises(NotImplementedError, match=r"kernel \(.*test_tools.py:\d+\) is Gluon"):
        kernel[(1,)](torch.zeros(1))
    for use in (lambda: gl.BlockedLayout([1], [32], [4], [0]), tma.store_wait, lambda: tuned[(1,)](torch.zeros(1))):
        with pytest.raises(NotImplementedError, match="Gluon"):
            use()


def test_peak_rates_need_a_gpu():
    if torch.cuda.is_available():
        assert 50 < triton.testing.get_dram_gbps() < 50_000
    else:
        with pytest.raises(RuntimeError, match="NVIDIA"):
            triton.testing.get_dram_gbps()


def test_libdevices_functions_on_parts_of_words(check):
    x, y = torch.tensor([0x03020100, -1]).int(), torch.tensor([0x07060504, 5]).int()
    check(lambda x, y: libdevice.byte_perm(x, y, 0x0147), x, y, want=torch.tensor([0x00010407, -65536 + 0x0500]).int())
    check(libdevice.mul24, x, y, want=torch.tensor([0x020100 * 0x060504, -5]).int())
    check(lambda x, y: libdevice.sad(x, y, 1), x, y, want=(x - y).abs() + 1)
    z = torch.tensor([-math.pi, 0.1], dtype=torch.float64)
    check(
        lambda z: libdevice.hiloint2double(libdevice.double2hiint(z), libdevice.double2loint(z)),
        z,
        want=z,
        rtol=0,
        atol=0,
    )
    check(libdevice.double2hiint, z, want=z.view(torch.int32)[1::2])
