"""However a kernel comes by a constant, it gets the new value after a change, and is compiled only then."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

MODULE = """
import collections, dataclasses, functools, math, os, types
import numpy as np, torch
config = types.ModuleType("config")
config.scale, config.scales, config.tensor = 2, [2], torch.tensor([2])
TABLE, ARRAY, NESTED, WRAPPED, DEFAULT = {{"scale": 2}}, np.array([2]), (1, [2]), tl.constexpr([2]), [2]
NUMBER = 2
Pair = collections.namedtuple("Pair", "first second")
os.environ["KERNEL_SCALE"] = "2"

class Settings:
    base = shared = 2
    def __init__(self): self.items = [2]
    @property
    def scale(self): return self.base * 1.0
    @property
    def number(self): return NUMBER * 1.5 / 1.5
    def method(self): return self.base
    @classmethod
    def of_class(cls): return cls.shared
    def __call__(self): return self.base

class Indexed:
    def __init__(self): self.held = 2
    def __getitem__(self, index): return self.held + NUMBER - 2

@dataclasses.dataclass
class Options:
    scale: int = dataclasses.field(default=2, repr=False)

settings, indexed, options = Settings(), Indexed(), Options()

@triton.constexpr_function
def computed(): return {inner}
def builds(x): return x * 0 + {inner}
@tl.core.builtin
def as_builtin(x, _semantic=None): return x * 0 + {inner}
def passed(x): return x.scale
@triton.jit
def with_default(items=DEFAULT): return items[0]

@triton.jit
def kernel(out, given: tl.constexpr):
    tl.store(out, {outer})
"""
CHANGES = {
    "config.scale": "config.scale = 3",
    "config.scales[0]": "config.scales[0] = 3",
    "int(config.tensor[0])": "config.tensor += 1",
    "TABLE['scale']": "TABLE['scale'] = 3",
    "TABLE.get('scale')": "TABLE['scale'] = 3",
    "sum(TABLE.values())": "TABLE['more'] = 1",
    "int(ARRAY[0])": "ARRAY[0] = 3",
    "NESTED[1][0]": "NESTED[1][0] = 3",
    "WRAPPED[0]": "WRAPPED.value[0] = 3",
    "math.floor(NUMBER)": "NUMBER = 3",
    "Pair(1, NUMBER).second": "NUMBER = 3",
    "max([a * b for a, b in zip((1,), config.scales)])": "config.scales[0] = 3",
    "settings.scale": "settings.base = 3",
    "settings.number": "NUMBER = 3",
    "settings.items[-1]": "settings.items.append(3)",
    "settings.method()": "settings.base = 3",
    "settings()": "settings.base = 3",
    "Settings.of_class()": "Settings.shared = 3",
    "getattr(settings, 'base')": "settings.base = 3",
    "indexed[0]": "indexed.held = 3",
    "int(os.environ['KERNEL_SCALE'])": "os.environ['KERNEL_SCALE'] = '3'",
    "int(os.getenv('KERNEL_SCALE'))": "os.environ['KERNEL_SCALE'] = '3'",
}


@pytest.fixture
def follows(module_of, monkeypatch):
    def follows(outer, change, inner="0", given="None"):
        monkeypatch.setenv("KERNEL_SCALE", "2")
        module, out = module_of(MODULE.format(outer=outer, inner=inner)), np.zeros(1)

        def launch():
            return module.kernel[(1,)](out, eval(given, vars(module))), out[0]

        first, second = launch(), launch()
        exec(change, vars(module))
        third, fourth = launch(), launch()
        assert (first[1], third[1]) == (2, 3) and first == second and third == fourth

    return follows


@pytest.mark.parametrize("expression", CHANGES)
@pytest.mark.parametrize("route", ["{}", "computed()", "builds(tl.program_id(0))", "as_builtin(tl.program_id(0))"])
def test_a_constant_from_outside(follows, route, expression):
    follows(route.format(expression), CHANGES[expression], inner=expression)


@pytest.mark.parametrize(
    ("expression", "given", "change"),
    [
        ("given.scale", "options", "options.scale = 3"),
        ("given.scale", "settings", "settings.base = 3"),
        ("passed(given)", "settings", "settings.base = 3"),
        ("given.method()", "settings", "settings.base = 3"),
        ("given[0]", "indexed", "NUMBER = 3"),
        ("given()", "settings.method", "settings.base = 3"),
        (
            "int(given['table'][5000])",
            "TABLE.setdefault('x', {'table': np.full(9999, 2)})",
            "TABLE['x']['table'][5000] = 3",
        ),
        ("with_default()", "None", "DEFAULT[0] = 3"),
    ],
)
def test_a_constant_from_an_argument(follows, expression, given, change):
    follows(expression, change, given=given)


@triton.constexpr_function
def doubled(number):
    print("called")
    return 2 * max(number, 1)


def test_a_function_of_its_arguments_alone_runs_only_while_compiling(capsys):
    @triton.jit
    def kernel(out):
        tl.store(out, doubled(4))

    out = np.zeros(1)
    for _ in range(3):
        kernel[(1,)](out)
    assert (out[0], capsys.readouterr().out) == (8, "called\n")


def test_tuning_and_replays_under_torch_compile():
    table = {"step": 1}

    @triton.constexpr_function
    def step():
        return table["step"]

    @triton.autotune([triton.Config({"N": 4}), triton.Config({"N": 8})], key=[], cache_results=False)
    @triton.jit
    def kernel(x, N: tl.constexpr):
        tl.store(x, tl.load(x) + step())

    @torch.compile(backend="eager")
    def work(x):
        y = x + 1
        kernel[(1,)](y)
        return y * 2

    first, table["step"] = work(torch.zeros(1)).item(), 5
    assert (first, work(torch.zeros(1)).item()) == (4, 12)


def test_what_is_too_large_to_watch_is_refused():
    table = np.zeros(10_000_000)

    @triton.jit
    def kernel(out):
        tl.store(out, float(table[0]))

    with pytest.raises(triton.CompilationError, match="pass what it needs of it as an argument"):
        kernel[(1,)](np.zeros(1))
