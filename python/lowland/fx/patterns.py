"""Replacements that programs register, and their use on a graph.

Graphs and patterns are traced above PyTorch's decompositions, so that torch_npu's operators stay whole in both.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

_registered: list[Any] = []  # Inductor's matcher, which is slow to import, once it has a pattern


def _spell_views_alike(graph: torch.fx.Graph) -> None:
    """One shape can be asked for in several ways. Each becomes its fixed lengths, with -1 for one that varies."""
    for view in (torch.ops.aten.view.default, torch.ops.aten.reshape.default):
        for node in graph.find_nodes(op="call_function", target=view):
            known = (each if isinstance(each, int) else each.node.maybe_as_int() for each in node.meta["val"].shape)
            shape = [-1 if length is None else length for length in known]
            if shape.count(-1) <= 1 and 0 not in shape:
                node.args = node.args[0], shape


def traced(function: Callable[..., Any], arguments: Sequence[Any], **_: Any) -> GraphModule:
    with torch.no_grad():
        module = make_fx(function, pre_dispatch=True)(*arguments)
    _spell_views_alike(module.graph)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def register_replacement(
    search_fn: Callable[..., Any],
    replace_fn: Callable[..., Any],
    example_inputs: Sequence[Any],
    trace_fn: Callable[..., Any] | None = None,
    extra_check: Callable[[Any], bool] = lambda match: True,
    search_fn_pattern: Any = None,
    scalar_workaround: dict[str, float] | None = None,
    skip_duplicates: bool = True,
) -> None:
    """Graphs that need no gradients get `replace_fn` wherever they do what `search_fn` does."""
    from torch._inductor import pattern_matcher
    from torch._subclasses import FakeTensorMode

    if trace_fn not in (None, pattern_matcher.fwd_only):
        raise NotImplementedError("a replacement cannot have a trace_fn of its own")
    if not _registered:
        _registered.append(pattern_matcher.PatternMatcherPass())
    mode = torch._guards.detect_fake_mode(example_inputs) or FakeTensorMode(allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(each) if type(each) is torch.Tensor else each for each in example_inputs]
    with mode:
        pattern_matcher.register_replacement(
            search_fn,
            replace_fn,
            fakes,
            traced,  # type: ignore[arg-type]
            _registered[0],
            extra_check=extra_check,
            scalar_workaround=scalar_workaround,
            search_fn_pattern=search_fn_pattern,
            skip_duplicates=skip_duplicates,
        )


def has_replacements() -> bool:
    return bool(_registered)


def replace_patterns(module: GraphModule) -> int:
    """In a graph from `traced`. Returns how many."""
    count = _registered[0].apply(module)
    module.graph.eliminate_dead_code()
    module.recompile()
    return count
