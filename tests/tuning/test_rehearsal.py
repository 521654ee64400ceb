"""However many trials tuning makes, the caller sees one launch."""

import random
import threading
import types

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from lowland.check.launches import checking
from lowland.check.watch import Settings
from lowland.jit.environment import warn_once


def tuned(kernel, **settings):
    configs = [triton.Config({"BLOCK": size}) for size in (8, 16, 4)]
    return triton.autotune(configs, key=[], cache_results=False, **settings)(kernel)


@triton.jit
def step(source, target, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < 4) + 1, at < 4)


def bench(work, quantiles):
    work(), work()
    return [1.0] * 3


@pytest.mark.parametrize(
    "settings",
    [{}, {"do_bench": bench}, {"pre_hook": lambda *_, **__: None}, {"post_hook": lambda *_, **__: None}],
    ids=["plain", "do_bench", "pre_hook", "post_hook"],
)
@pytest.mark.parametrize(
    "make",
    [np.zeros, torch.zeros, lambda n: torch.zeros(n, device="npu"), lambda n: torch.zeros(n, requires_grad=True)],
    ids=["numpy", "cpu", "npu", "leaf"],
)
def test_an_update_in_place(make, settings):
    x, kernel = make(4), tuned(triton.heuristics({})(step), **settings)
    kernel[(1,)](x, x)
    assert x.tolist() == [1] * 4 and len(kernel.configs_timings) == 3


@pytest.mark.parametrize("seed", range(8))
def test_any_views_of_one_storage(seed):
    """The kernel goes beyond the views, which have one element."""
    draw = random.Random(seed)
    got, want = torch.arange(12.0), torch.arange(12.0)
    first, second = draw.randrange(8), draw.randrange(8)
    wrap = draw.choice(
        [lambda x: x, lambda x: x.numpy(), lambda x: triton.reinterpret(x.view(torch.int32), tl.float32)]
    )
    tuned(step)[(1,)](got[first : first + 1], wrap(got[second : second + 1]))
    want[second : second + 4] = want[first : first + 4] + 1
    assert got.equal(want)


@triton.jit
def mixed(pair, described, marks, BLOCK: tl.constexpr):
    tl.atomic_add(pair[1], tl.load(pair[0]))
    described.store([0], described.load([0]) + 1)
    tl.store(marks + BLOCK, 1)


def test_atomics_descriptors_and_what_only_some_configurations_write():
    total, values, marks, kernel = torch.zeros(1), torch.zeros(4), torch.zeros(17), tuned(mixed)
    kernel[(1,)]((torch.ones(1), total), TensorDescriptor.from_tensor(values, [4]), marks)
    assert (total.item(), values.tolist()) == (1, [1] * 4)
    assert marks.nonzero().flatten().tolist() == [kernel.best_config.kwargs["BLOCK"]]


def test_every_trial_starts_from_the_callers_values():
    @triton.jit
    def once(flag, BLOCK: tl.constexpr):
        tl.device_assert(tl.atomic_add(flag, 1) == 5)

    tuned(once)[(1,)](np.full(1, 5), debug=True)


def test_a_post_hook_sees_each_trials_result():
    x, seen = np.zeros(4), set()
    tuned(step, post_hook=lambda arguments, exception: seen.add(arguments["target"][0]))[(1,)](x, x)
    assert max(seen) == 1 and x[0] == 1


def test_under_the_checker():
    x = torch.zeros(4)
    with checking(Settings()) as watch:
        tuned(step)[(1,)](x, x)
    assert x.tolist() == [1] * 4 and not watch.findings


def test_another_thread_keeps_what_it_writes_to_the_same_storage():
    rows, launches, done = torch.zeros(2, 4), [0], threading.Event()
    step[(0,)](rows[1], rows[1], 4)

    def count():
        while not done.is_set():
            step[(1,)](rows[1], rows[1], 4)
            launches[0] += 1

    (other := threading.Thread(target=count)).start()
    tuned(step)[(1,)](rows[0], rows[0])
    done.set()
    other.join()
    assert rows[:, 0].tolist() == [1, launches[0]]


@triton.jit
def through_a_table(table, unused, BLOCK: tl.constexpr):
    tl.atomic_add(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


@pytest.mark.parametrize("hidden", ["in a table", "behind a bare address"])
def test_what_cannot_be_copied_is_not_tuned(hidden):
    x = torch.zeros(4)
    bare = types.SimpleNamespace(data_ptr=x.data_ptr, dtype=tl.float32)
    kernel, first = (through_a_table, torch.tensor([x.data_ptr()])) if hidden == "in a table" else (step, bare)
    warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="is not tuned, and takes its first configuration"):
        tuned(kernel)[(1,)](first, bare)
    assert x[0] == 1


def test_it_is_tuned_if_the_caller_names_what_to_restore():
    x, kernel = torch.zeros(4), tuned(through_a_table, restore_value=["unused"])
    kernel[(1,)](torch.tensor([x.data_ptr()]), x)
    assert x[0] == 1 and len(kernel.configs_timings) == 3
