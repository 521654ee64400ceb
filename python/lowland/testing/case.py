"""The base class of Ascend's tests, and the function that runs them."""

import importlib
import importlib.util
import os
import random
import unittest
import warnings
from collections.abc import Callable
from typing import Any

import torch

from lowland.testing import comparison
from lowland.testing.tensors import set_npu_device

# With expecttest installed, assertExpectedInline and its kin work too.
_Base: Any = (
    importlib.import_module("expecttest").TestCase if importlib.util.find_spec("expecttest") else unittest.TestCase
)


def _warnings_of(function: Callable[[], object]) -> list[str]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        function()
    return [str(each.message) for each in caught]


class TestCase(_Base):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None

    def __init__(self, method_name: str = "runTest", methodName: str | None = None) -> None:
        super().__init__(methodName or method_name)

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
        msg: str | None = None,
    ) -> None:
        """Equal within the absolute error `prec`, also inside containers. A string in its place is the message."""
        tolerance = comparison.Absolute(
            self._tolerance(prec), allow_inf, self.exact_dtype if exact_dtype is None else exact_dtype
        )
        self._fail_on(tolerance.difference(x, y), prec if isinstance(prec, str) else message or msg)

    def assertNotEqual(self, x: Any, y: Any, prec: float | str | None = None, message: str = "") -> None:
        if comparison.Absolute(self._tolerance(prec), allow_inf=True, exact_dtype=False).difference(x, y) is None:
            self._fail_on(f"{x!r} equals {y!r}", prec if isinstance(prec, str) else message)

    def assertAlmostEqual(
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, 10.0**-places if places else delta, msg or "", bool(allow_inf))

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Same shape and dtype; all but a fraction `prec` of elements within `prec`, absolutely or relatively."""
        self._fail_on(comparison.Fractional(prec, prec16, auto_trans_dtype).difference(x, y), message)

    def assertObjectIn(self, item: object, iterable: Any) -> None:
        if not any(item is each for each in iterable):
            self.fail(f"{item!r} is not among the objects")

    def assertTensorsSlowEqual(self, x: Any, y: Any, prec: float | None = None, message: str = "") -> None:
        self.assertEqual(x, y, prec, message, exact_dtype=True)

    def assertNotWarn(self, call_fn: Callable[[], object], msg: str = "") -> None:
        self.assertFalse(_warnings_of(call_fn), msg)

    def assertWarns(self, call_fn: Any, msg: str = "") -> Any:
        """Calls a function, as Ascend's does. Given a class of warning, it is unittest's context."""
        if isinstance(call_fn, type):
            return super().assertWarns(call_fn)
        return self.assertTrue(_warnings_of(call_fn), msg)

    def _tolerance(self, prec: float | str | None) -> float:
        return self.precision if prec is None or isinstance(prec, str) else prec

    def _fail_on(self, difference: str | None, message: object) -> None:
        if difference:
            self.fail(f"{difference} : {message}" if message else difference)


def run_tests() -> None:
    """unittest.main. With IN_CI=1 it also writes XML reports, which needs the package unittest-xml-reporting."""
    if os.environ.get("IN_CI") == "1":
        unittest.main(testRunner=importlib.import_module("xmlrunner").XMLTestRunner(output="test-reports"))
    else:
        unittest.main()
