"""torch_npu.testing."""

import math
import unittest

import numpy as np
import pytest
import torch
import torch_npu
from torch import tensor
from torch_npu.testing import common_distributed, common_utils, testcase

CASE = testcase.TestCase()


def holds(assertion, *arguments, **options):
    try:
        assertion(*arguments, **options)
    except AssertionError:
        return False
    return True


def test_assert_equal():
    equal = [
        (tensor([1.0]).npu(), tensor([1.000005])),
        (tensor([3], dtype=torch.int8), tensor([3.0])),
        (tensor([math.nan]), tensor([math.nan])),
        ({"a": [tensor(1.0), "text"]}, {"a": (1, "text")}),
        (np.arange(3), tensor([0, 1, 2])),
        (torch.empty(0, 2), torch.empty(0, 2)),
        (None, None),
    ]
    different = [
        (tensor([1000.0]), tensor([1000.001])),
        (torch.ones(2, 1), torch.ones(2)),
        (tensor([math.nan]), tensor([0.0])),
        (tensor([0.0]), tensor([math.nan])),
        (tensor([1], dtype=torch.int8), tensor([2], dtype=torch.int8)),
        (tensor([2**60]), tensor([2**60 + 1])),
        (tensor([1.0]).half(), tensor([1.0001])),
        ([1, 2], [1]),
        ({"a": 1}, {"b": 1}),
        ("ab", "ac"),
        (1, None),
        (math.nan, 1),
    ]
    for x, y in equal:
        assert holds(CASE.assertEqual, x, y) and not holds(CASE.assertNotEqual, x, y), (x, y)
    for x, y in different:
        assert not holds(CASE.assertEqual, x, y) and holds(CASE.assertNotEqual, x, y), (x, y)
    infinite = tensor([math.inf])
    assert not holds(CASE.assertEqual, infinite, infinite) and holds(
        CASE.assertEqual, infinite, infinite, allow_inf=True
    )
    assert not holds(CASE.assertEqual, infinite, -infinite, allow_inf=True)
    assert holds(CASE.assertEqual, 1, 1.4, 0.5) and not holds(
        CASE.assertEqual, tensor([1]), tensor([1.0]), exact_dtype=True
    )
    with pytest.raises(AssertionError, match=r"at \[1\].*: rank 3"):
        CASE.assertEqual([0, 1], [0, 2], "rank 3")


def test_assert_rtol_equal_forgives_a_fraction():
    ones, check = torch.ones(20000), CASE.assertRtolEqual
    assert holds(check, ones, ones.index_fill(0, torch.arange(2), 5).npu())
    assert not holds(check, ones, ones.index_fill(0, torch.arange(3), 5))
    assert holds(check, ones.numpy() * 1e6, ones.numpy() * (1e6 + 10)) and holds(check, ones * 1e-6, ones * 2e-6)
    assert holds(check, ones.half(), ones.half() + 0.001) and not holds(check, ones, ones + 0.001)
    assert holds(check, [2, 8], [2, 8.0]) and not holds(check, [2, 8], [2, 8.5])
    assert not holds(check, ones, ones.double()) and holds(check, ones, ones.double(), auto_trans_dtype=True)
    assert not holds(check, ones, ones[1:]) and not holds(check, [ones], [ones, ones])
    assert not holds(check, ones, ones.index_fill(0, tensor(0), math.nan)) and not holds(check, ones, ones * math.inf)
    assert not holds(check, ones.bfloat16(), ones.index_fill(0, tensor(0), 2).bfloat16())


def test_create_common_tensor():
    on_cpu, on_npu = common_utils.create_common_tensor([np.float16, 29, [40, 50]], 2, 3)
    assert (on_npu.device, on_npu.dtype, on_npu.shape) == (torch.device("npu:0"), torch.float16, (40, 50))
    assert torch_npu.get_npu_format(on_npu) == 29 and on_npu.cpu().equal(on_cpu)
    assert 2 <= on_cpu.min() < 2.1 and 2.9 < on_cpu.max() <= 3


def runs(decorator):
    try:
        return decorator(lambda self: True)(CASE)
    except unittest.SkipTest:
        return False


@pytest.mark.parametrize(
    ("soc", "expected"),
    [
        (None, [True] * 3),
        ("Ascend910B3", [True, False, False]),
        ("Ascend910_9391", [False, True, False]),
        ("Ascend950PR", [False, False, True]),
    ],
)
def test_supported_devices(monkeypatch, soc, expected):
    monkeypatch.setenv("LOWLAND_SOC", soc) if soc else monkeypatch.delenv("LOWLAND_SOC", raising=False)
    assert [
        runs(common_utils.SupportedDevices([name])) for name in ("Ascend910B", "Ascend910_93", "Ascend950")
    ] == expected


def test_skipping_by_device_count():
    count = torch.npu.device_count()
    assert runs(common_distributed.skipIfUnsupportMultiNPU(count))
    assert not runs(common_distributed.skipIfUnsupportMultiNPU(count + 1))
