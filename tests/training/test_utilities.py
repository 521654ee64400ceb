"""The scaler, `torch_npu.utils` and the helpers of Ascend's tests."""

import os
import unittest

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch_npu.testing.decorator import Dtypes, Formats, instantiate_tests


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch_npu.optim.NpuFusedSGD])
@pytest.mark.parametrize("unscaled_first", [False, True])
def test_an_overflow_skips_every_optimiser_that_has_not_stepped(kind, unscaled_first):
    weights = [torch.ones(2, device="npu", requires_grad=True) for _ in range(3)]
    optimisers, scaler = [kind([each], lr=0.5) for each in weights], torch.npu.amp.GradScaler(8.0)
    scaler.scale((weights[0] + weights[1] * torch.inf + weights[2]).sum()).backward()
    for optimiser in optimisers * unscaled_first:
        scaler.unscale_(optimiser)
    for optimiser in optimisers:
        scaler.step(optimiser)
    scaler.update()
    assert [each[0].item() for each in weights] == [1 if unscaled_first else 0.5, 1, 1] and scaler.get_scale() == 4


def test_a_static_scaler_skips_nothing_and_stays_static_in_a_checkpoint():
    weight, scaler = torch.ones(2, device="npu", requires_grad=True), torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.npu.amp.GradScaler(8.0, dynamic=False).state_dict())
    scaler.scale(weight @ torch.tensor([1, torch.inf], device="npu")).backward()
    scaler.step(torch.optim.SGD([weight], lr=0.5))
    scaler.update()
    assert weight.tolist() == [0.5, -torch.inf] and scaler.get_scale() == 8


def test_save_async_saves_the_values_of_the_moment(tmp_path):
    tensor = torch.ones(1000, device="npu")
    written = torch_npu.utils.save_async({"x": tensor}, tmp_path / "a b.pt")
    tensor.zero_()
    written.result()
    assert torch.load(tmp_path / "a b.pt")["x"].sum() == 1000 and os.listdir(tmp_path) == ["a b.pt"]


def test_save_async_loses_nothing_to_a_wrong_path_or_a_closed_file(tmp_path):
    with pytest.raises(RuntimeError, match="absent does not exist"):
        torch_npu.utils.save_async(1, tmp_path / "absent" / "a.pt")
    with open(tmp_path / "a.pt", "wb") as file:
        torch_npu.utils.save_async(7, file)
    assert torch.load(tmp_path / "a.pt") == 7


def test_flops_are_counted_with_and_without_pauses():
    x = torch.ones(4, 4, device="npu")
    with torch_npu.utils.FlopsCounter() as counter:
        for then in (counter.pause, counter.resume, counter.pause):
            x @ x
            then()
        assert counter.get_flops() == [256, 384]
    assert counter.get_flops() == [0, 0]


def test_a_thread_is_bound_and_freed():
    before = os.sched_getaffinity(0)
    torch_npu.utils.set_thread_affinity([min(before)] * 2)
    bound = os.sched_getaffinity(0)
    torch_npu.utils.reset_thread_affinity()
    assert bound == {min(before)} and os.sched_getaffinity(0) == before


def test_marks_appear_in_a_profile():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert torch.npu.mstx.range_push("outer") == 0
        torch.npu.mstx.mark("here")
        assert [torch.npu.mstx.range_pop() for _ in range(2)] == [0, -1]
    assert {"outer", "here"} <= {event.name for event in profile.events()}


def test_cann_has_a_version_and_a_folder():
    is_at_least = torch.npu.utils._is_gte_cann_version
    assert is_at_least("8.3.RC1") and is_at_least(torch_npu.utils.get_cann_version()) and not is_at_least("10.0.0")
    assert os.path.isdir(os.environ["ASCEND_HOME_PATH"])


def test_one_test_becomes_one_for_each_dtype_and_format():
    @instantiate_tests
    class Case(unittest.TestCase):
        @Dtypes(torch.half, torch.int8)
        @Formats(0, 29)
        def test(self, device, dtype, npu_format):
            return device, dtype, npu_format

    assert len(unittest.TestLoader().getTestCaseNames(Case)) == 4
    assert Case().test_float16_29() == ("npu", torch.half, 29)


def test_contrib():
    from torch_npu.contrib import function, module

    x, target = torch.randn(200, 5, device="npu"), torch.randint(5, (200,), device="npu")
    labels = torch.full_like(x, 0.05).scatter(1, target[:, None], 0.8)
    torch.testing.assert_close(module.LabelSmoothingCrossEntropy(5, 0.2)(x, target), F.cross_entropy(x, labels))
    ratios = module.NpuDropPath(0.5)(x) / x
    assert {tuple(row) for row in ratios.tolist()} == {(0,) * 5, (2,) * 5} and module.NpuDropPath(0.5).eval()(x).equal(
        x
    )
    shares = function.fuse_add_softmax_dropout(False, torch.nn.Identity(), labels, x, 4)
    torch.testing.assert_close(shares, (x / 2 + labels).softmax(1))
