import copy
import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.ascend.runtime import max_autotune
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.libentry import libentry, libtuner

from lowland._core import runtime
from lowland.tuning import notes


@triton.jit
def accumulate(total, x, n, BLOCK: tl.constexpr, WASTE: tl.constexpr = 0):
    tl.static_assert(BLOCK <= 1024)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < n)
    for _ in range(WASTE):
        value = tl.where(tl.sin(value) > 2, 0, value)
    tl.store(total + i, tl.load(total + i, i < n) + value, i < n)


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def launch(kernel, n=1000, dtype=torch.float32, **keywords):
    """Adds 2 to each of n ones."""
    total, x = torch.ones(n, dtype=dtype), torch.full((n,), 2, dtype=dtype)
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](total, x, n, **keywords)
    return set(total.tolist())


def tuned(configs, fn=accumulate, **options):
    return triton.autotune(configs, ["n"], **{"restore_value": ["total"]} | options)(fn)


def counted(*sizes):
    """Configurations, and a list that gains the block size of each launch."""
    seen = []
    return blocks(*sizes, pre_hook=lambda arguments: seen.append(arguments["BLOCK"])), seen


def test_the_fastest_configuration_wins():
    slow, fast = (triton.Config({"BLOCK": 128, "WASTE": waste}) for waste in (20000, 0))
    kernel = tuned([slow, fast])
    assert launch(kernel) == {3}
    assert kernel.best_config is fast
    assert kernel.cache == {(1000, "torch.float32", "torch.float32"): fast}
    assert kernel.configs_timings[fast] < kernel.configs_timings[slow]


def test_each_key_and_dtype_is_tuned_once():
    configs, seen = counted(64, 128)
    kernel = tuned(configs, cache_results=False)
    for size, dtype, is_new in [
        (10, torch.float32, 1),
        (10, torch.float32, 0),
        (11, torch.float32, 1),
        (10, torch.half, 1),
    ]:
        seen.clear()
        assert launch(kernel, size, dtype) == {3}
        assert set(seen) == {64, 128} if is_new else len(seen) == 1
    kernel[(1,)](torch.ones(10), n=10, x=torch.ones(10))
    assert len(kernel.cache) == 3


def test_ascend_options_are_accepted_and_their_twins_timed_once():
    configs = [
        triton.Config({"BLOCK": 96, "multibuffer": True}),
        triton.Config({"BLOCK": 96}, multibuffer=False, unit_flag=True, num_warps=8),
    ]
    kernel = tuned(configs)
    assert launch(kernel, num_stages=1) == {3}
    assert kernel.configs_timings[configs[0]] is kernel.configs_timings[configs[1]]


def test_a_long_running_kernel_on_the_npu_within_a_budget(monkeypatch):
    seen = []
    configs = [
        triton.Config({"SPAN": span, "multibuffer": span > 200}, pre_hook=lambda named: seen.append(named["SPAN"]))
        for span in (3000, 160, 7000)
    ]

    @triton.jit
    def rewrite(out, x, n, SPAN: tl.constexpr):
        i = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
        for turn in range(300):
            tl.store(out + i, tl.math.exp(tl.load(x + i, i < n)) - turn, i < n)

    x = torch.randn(20001, device="npu")
    for seconds, expected in [("0", {3000}), ("inf", {3000, 160, 7000})]:
        monkeypatch.setenv("LOWLAND_AUTOTUNE_SECONDS", seconds)
        out = torch.empty_like(x)
        kernel = triton.autotune(configs, ["n"], cache_results=False)(rewrite)
        kernel[lambda meta: (triton.cdiv(len(x), meta["SPAN"]), 1, 1)](out, x, len(x))
        torch.testing.assert_close(out, x.exp() - 299)
        assert set(seen) == expected


def test_reset_to_zero_acts_alike_whether_timed_or_recalled():
    assert [launch(tuned(blocks(64, 128), restore_value=None, reset_to_zero=["total"])) for _ in range(2)] == [{2}, {2}]


def test_a_result_is_recalled_unless_something_differs(monkeypatch):
    def launches(sizes=(64, 128), fn=accumulate, **keywords):
        configs, seen = counted(*sizes)
        assert launch(tuned(configs, fn), **keywords) == {3}
        return len(seen)

    @triton.jit
    def other(total, x, n, BLOCK: tl.constexpr):
        accumulate(total, x, n, BLOCK)

    assert launches() > 1
    assert launches() == 1
    assert min(launches((64, 256)), launches(n=999), launches(WASTE=1), launches(fn=other)) > 1
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "0")
    assert launches() > 1


def test_stored_format_1():
    configs = blocks(1, 2, 4, num_warps=None, num_stages=None, num_ctas=None)
    name = notes.name_for(["facts"], configs)
    assert json.loads(name) == ["autotune 1", ["facts"], [{"BLOCK": 1}, {"BLOCK": 2}, {"BLOCK": 4}]]
    assert runtime.remember(name, b"[[0.5, 0.4, 0.6], null, [Infinity, Infinity, Infinity]]")
    assert notes.recall(name, configs) == {configs[0]: [0.5, 0.4, 0.6], configs[2]: [float("inf")] * 3}


def test_a_failed_static_assertion_disqualifies():
    kernel = tuned(blocks(2048, 64))
    assert launch(kernel) == {3}
    assert kernel.best_config.kwargs == {"BLOCK": 64}
    with pytest.raises(CompileTimeAssertionFailure):
        launch(tuned(blocks(2048, 4096)))
    with pytest.raises(RuntimeError, match="No valid triton configs"):
        launch(tuned(blocks(2048, 4096), hints={"auto_gen_config": False}))


def test_a_tuned_name_cannot_also_be_passed():
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        launch(tuned(blocks(64, 128)), BLOCK=32)


def test_pruning_by_rule_and_by_model():
    configs, seen = counted(16, 32, 64, 128, 256)
    pruning = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] <= named["n"]],
        "perf_model": lambda n, BLOCK, **_: n / BLOCK,
        "top_k": 2,
    }
    assert launch(tuned(configs, prune_configs_by=pruning), 200) == {3}
    assert set(seen) == {64, 128}


def test_hooks_come_in_pairs_and_see_failures():
    events = []
    kernel = tuned(
        blocks(2048, 64),
        pre_hook=lambda arguments, reset_only=False: events.append("reset" if reset_only else "before"),
        post_hook=lambda arguments, exception: events.append(type(exception)),
    )
    launch(kernel)
    assert events[:4] == ["before", CompileTimeAssertionFailure, "before", type(None)]
    assert events[-1] == "reset"


def test_a_custom_timer_judges_every_configuration():
    verdicts = iter([3.0, 1.0, 2.0])
    kernel = tuned(blocks(64, 128, 256), do_bench=lambda work, quantiles: (work(), next(verdicts))[1])
    assert launch(kernel) == {3}
    assert kernel.best_config.kwargs == {"BLOCK": 128}


def test_a_subclass_can_replace_the_timing():
    class Smallest(triton.runtime.Autotuner):
        def _bench(self, *args, config, **meta):
            return [config.kwargs["BLOCK"] + self.nargs["n"]]

    kernel = Smallest(accumulate, accumulate.arg_names, blocks(128, 64), ["n"], None, None)
    assert launch(kernel) == {3}
    assert kernel.best_config.kwargs == {"BLOCK": 64}


def test_warmup_compiles_without_running():
    total = torch.ones(8)
    assert len(tuned(blocks(64, 128)).warmup(total, total, 8, grid=(1,))) == 2
    kernel = tuned(blocks(64, 128))
    kernel.run(total, total, 8, grid=(1,), warmup=True)
    assert (total.tolist(), kernel.cache) == ([1] * 8, {})


def test_threads_may_tune_at_once():
    kernel = tuned(blocks(64, 128))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: launch(kernel, n), [100, 100, 200, 300])) == [{3}] * 4


def test_heuristics_see_earlier_rules_and_tuned_values():
    rules = {"WASTE": lambda named: named["n"] // 500, "BLOCK": lambda named: 32 * named["WASTE"]}
    assert launch(triton.heuristics(rules)(accumulate)) == {3}
    assert launch(
        tuned(blocks(64, 128), triton.heuristics({"WASTE": lambda named: named["BLOCK"] // 64})(accumulate))
    ) == {3}


def test_libentry_returns_the_kernel_and_its_constants():
    ruled = triton.heuristics({"WASTE": lambda named: named["BLOCK"] // 32})(accumulate)
    kernel = libentry()(libtuner(blocks(2048, 64), ["n"], restore_value=["total"])(ruled))
    total = torch.ones(8)
    for _ in range(2):
        compiled, constants = kernel[(1,)](total, torch.ones(8), 8)
        assert (compiled.name, constants["BLOCK"], constants["WASTE"]) == ("accumulate", 64, 2)
    assert total.tolist() == [3] * 8
    assert launch(tuned(blocks(64, 128), libentry()(accumulate))) == {3}


def test_a_config_can_be_copied_edited_and_rebuilt():
    config = triton.Config({"BLOCK": 8}, num_warps=2, multibuffer=True)
    assert len({config, pickle.loads(pickle.dumps(config)), copy.deepcopy(config), triton.Config(**vars(config))}) == 1
    edited = copy.copy(config)
    edited.num_warps = 16
    assert (config.all_kwargs()["num_warps"], edited.all_kwargs()["num_warps"]) == (2, 16)


def test_max_autotune_varies_the_options_that_are_named():
    base = blocks(64, 128, num_warps=2)
    options = {"num_stages": [1, 2], "unit_flag": (True, False)}
    kernel = max_autotune(base, ["n"], kernel_type="cube", restore_value=["total"], **options)(accumulate)
    seen = [(each.kwargs["BLOCK"], each.num_stages, each.kwargs["unit_flag"]) for each in kernel.configs]
    assert seen == list(itertools.product((64, 128), *options.values()))
    assert {each.num_warps for each in kernel.configs} == {2} and base == blocks(64, 128, num_warps=2)
    assert launch(kernel) == {3}


@pytest.mark.parametrize(
    "options, error", [({"unit_flag": True}, ValueError), ({"kernel_type": "x"}, ValueError), ({"typo": [1]}, KeyError)]
)
def test_max_autotune_refuses_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        max_autotune(blocks(64), ["n"], **options)


def test_ascends_lists_of_block_sizes():
    configs = triton.runtime.autotuner.get_autotune_cv_config(BM_list=[8], multibuffer=[True])
    assert [each.kwargs for each in configs] == [
        {"BLOCK_M": 8, "BLOCK_N": columns, "multibuffer": True} for columns in (16, 32, 64, 128)
    ]
