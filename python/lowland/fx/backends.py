"""What Dynamo calls: applies the registered replacements, and has the result replayed as an NPUGraph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from lowland.device import shim
from lowland.fx import patterns
from lowland.fx.config import CompilerConfig
from lowland.fx.replaying import Replaying


def _value_of(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _is_on_device(module: GraphModule) -> bool:
    """But for numbers among the inputs, which Dynamo passes as tensors of the host."""
    return all(
        value.device.type == shim.label or (node.op == "placeholder" and value.is_cpu and not value.dim())
        for node in module.graph.nodes
        for value in tree_leaves(_value_of(node))
        if isinstance(value, torch.Tensor)
    )


def _needs_gradients(module: GraphModule) -> bool:
    made = (_value_of(node) for node in module.graph.nodes if node.op not in ("placeholder", "get_attr"))
    is_tracked = any(isinstance(value, torch.Tensor) and value.requires_grad for value in tree_leaves(list(made)))
    return is_tracked and (
        torch.is_grad_enabled() or torch._C._set_grad_enabled in [n.target for n in module.graph.nodes]
    )


class Compiler:
    """vllm-ascend wraps `_get_compiled_gm`, to keep the code of the result."""

    def __init__(self, config: CompilerConfig) -> None:
        self.config = config

    def __call__(
        self, module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
    ) -> Any:
        self.config.apply_options(options)
        return self._get_compiled_gm(module, example_inputs)

    def _get_compiled_gm(self, module: GraphModule, example_inputs: Sequence[Any]) -> "Compiled":
        if _needs_gradients(module):
            return Compiled(module.forward)
        run = self._rewritten(module, example_inputs).forward
        return Compiled(
            Replaying(run, self.config.capture_limit) if self.config.captures and _is_on_device(module) else run
        )

    def _rewritten(self, module: GraphModule, example_inputs: Sequence[Any]) -> GraphModule:
        config = self.config
        replaces = config.pattern_fusion_pass and patterns.has_replacements()
        before, after = config.post_grad_custom_pre_pass, config.post_grad_custom_post_pass
        if not (replaces or before or after):
            return module
        fakes = list(example_inputs)
        if not any(isinstance(each, FakeTensor) for each in fakes):
            fakes = [_value_of(node) for node in module.graph.find_nodes(op="placeholder")]
        mode = next((each.fake_mode for each in fakes if isinstance(each, FakeTensor)), None)
        if mode is None:
            return module
        with torch._guards.tracing(torch._guards.TracingContext(mode)), mode:
            traced = patterns.traced(module, fakes)
            if before:
                before(traced, fakes, config)
            count = patterns.replace_patterns(traced) if replaces else 0
            if after:
                after(traced, fakes, config)
        traced.recompile()
        return traced if count or before or after else module


class Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs)

    def get_code(self) -> None:
        """No code is generated, so there is none to keep between runs."""


def get_npu_backend(*, compiler_config: CompilerConfig | None = None, custom_decompositions: Any = None) -> Compiler:
    if custom_decompositions:
        raise NotImplementedError("custom_decompositions is not supported: every operator runs as it is")
    return Compiler(compiler_config or CompilerConfig())


def compile_fx(module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """The back end under all three names."""
    return get_npu_backend()(module, example_inputs, options)


def cache_compile(
    function: Callable[..., Any],
    *,
    config: CompilerConfig | None = None,
    dynamic: bool = True,
    options: Any = None,
    **_: Any,
) -> Any:
    """`torch.compile` with this back end. Nothing is kept on disk, since tracing is all the work that there is."""
    backend = functools.partial(get_npu_backend(compiler_config=config), options=options)
    return torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
