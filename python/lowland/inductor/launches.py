"""Users' launches inside graphs: which of them a graph can hold, and what each reads and writes."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from lowland import language as tl
from lowland.jit.ahead import ASTSource
from lowland.jit.compiled import CompiledKernel, Target
from lowland.jit.errors import CompilationError, CompileTimeAssertionFailure
from lowland.jit.function import JITFunction
from lowland.jit.options import Options, option_number
from lowland.jit.uses import Uses
from lowland.language.dtypes import named_dtype, short_name
from lowland.tuning import Autotuner, Heuristics
from lowland.tuning.layers import jit_function_in, layers


class _Accesses(NamedTuple):
    read: list[str]
    written: list[str]
    reads_elsewhere: bool
    writes_elsewhere: bool


def _is_tensor(value: Any) -> bool:
    """A real one, a fake one, or one of Inductor's IR."""
    return isinstance(value, torch.Tensor) or hasattr(value, "get_dtype")


def _type_of(value: Any) -> str | None:
    """None for what a launch would treat as a constant."""
    if _is_tensor(value):
        if (element := named_dtype(str(value.dtype))) is None:
            raise TypeError(f"kernels cannot take a tensor of {value.dtype}")
        return "*" + short_name(element)
    if isinstance(value, bool | torch.SymBool) or getattr(value, "is_Boolean", False):
        return "i1"
    if isinstance(value, int):
        return None if value == 1 else "i32" if -(2**31) <= value < 2**31 else "i64"
    if isinstance(value, torch.SymInt) or getattr(value, "is_integer", None) is True:
        return "i32"
    return "fp32" if isinstance(value, float | torch.SymFloat) or hasattr(value, "free_symbols") else None


def _uses(function: JITFunction[Any], values: Mapping[str, Any]) -> Uses:
    given = [each for each in function.params if each.name in values]
    types = {each.name: None if each.is_constexpr else _type_of(values[each.name]) for each in given}
    signature = {name: kind for name, kind in types.items() if kind}
    source = ASTSource(function, signature, {name: values[name] for name in types if name not in signature})
    on_npu = any(_is_tensor(each) and _device_of(each).type == "npu" for each in values.values())
    options = Options.read({"lowering": "plain"}, function.debug)
    return CompiledKernel(function, source.descriptions(), options, Target(on_npu, 0)).uses


def _device_of(tensor: Any) -> torch.device:
    return tensor.device if isinstance(tensor, torch.Tensor) else tensor.get_device()


def _accesses(kernel: Any, values: Mapping[str, Any]) -> _Accesses:
    """With any configuration that compiles."""
    function, found = jit_function_in(kernel), []
    choices = [each.all_kwargs() for each in kernel.configs] if isinstance(kernel, Autotuner) else [{}]
    for choice in choices:
        try:
            found.append(_uses(function, {**values, **choice}))
        except CompileTimeAssertionFailure:
            if choice is choices[-1] and not found:
                raise
    tensors = [(index, name) for index, name in enumerate(function.arg_names) if _is_tensor(values.get(name))]
    return _Accesses(
        [name for index, name in tensors if any(index in each.read for each in found)],
        [name for index, name in tensors if any(index in each.written for each in found)],
        any(each.reads_elsewhere for each in found),
        any(each.writes_elsewhere for each in found),
    )


def _can_be_written_out(constant: Any) -> bool:
    """Generated code holds a constant as its `repr`."""
    if type(constant) is tuple:
        return all(map(_can_be_written_out, constant))
    if type(constant) is float:
        return math.isfinite(constant)
    if type(constant) is str:
        return not set(constant) & set("'\"\\\n")
    return type(constant) in (int, bool, type(None), tl.dtype)


def _why_only_eager(kernel: Any) -> str | None:
    """A graph holds a kernel and its configurations, and would drop any Python that runs at a launch."""
    for layer in layers(kernel):
        for kind in (JITFunction, Autotuner, Heuristics):
            if isinstance(layer, kind) and type(layer).run is not kind.run:
                return f"{type(layer).__name__} has a run() of its own"
        if isinstance(layer, JITFunction) and layer.pre_run_hooks:
            return "the kernel has pre-run hooks"
    return None


def _complete(function: JITFunction[Any], arguments: dict[str, Any], configured: set[str], wrap: Any) -> None:
    """Adds defaults, and takes away launch options that have no effect: Inductor knows of neither."""
    for name in [each for each in arguments if each not in function.arg_names]:
        if option_number(name) is not None:
            raise NotImplementedError(f"the launch option `{name}` cannot be kept in a graph")
        del arguments[name]
    for param in function.params:
        if param.has_default and param.name not in arguments and param.name not in configured:
            arguments[param.name] = wrap(getattr(param.default, "value", param.default))


def _vet(kind: Any, wrap: Any, check: Any) -> None:
    """`kind` is one of PyTorch's two classes that put a launch into a graph."""
    begin, record = kind.call_triton_kernel, kind.call_HOP
    signature = inspect.signature(record)

    def call_triton_kernel(self: Any, variable: Any, *arguments: Any, **keywords: Any) -> Any:
        if cause := _why_only_eager(variable.kernel):
            self.raise_unsupported(cause)
        return begin(self, variable, *arguments, **keywords)

    def call_HOP(*positional: Any, **keywords: Any) -> Any:
        call = signature.bind(*positional, **keywords)
        self, variable, _, arguments = call.args[:4]
        kernel = variable.kernel
        configured = {name for each in getattr(kernel, "configs", ()) for name in each.kwargs}
        try:
            _complete(jit_function_in(kernel), arguments, configured, wrap)
            check(kernel, arguments)
        except (CompilationError, KeyError, NotImplementedError, TypeError, ValueError) as error:
            self.raise_unsupported(f"{jit_function_in(kernel).__name__}: {error}")
        if "launch_kwargs" in call.arguments:
            call.arguments["launch_kwargs"] = tuple(filter(arguments.__contains__, call.arguments["launch_kwargs"]))
        return record(*call.args, **call.kwargs)

    kind.call_triton_kernel, kind.call_HOP = call_triton_kernel, call_HOP


def _check_in_dynamo(kernel: Any, variables: Mapping[str, Any]) -> None:
    """At an error Dynamo ends its graph, and the launch runs as it would without one."""
    values, constexprs = {}, {each.name for each in jit_function_in(kernel).params if each.is_constexpr}
    for name, variable in variables.items():
        if variable.is_python_constant():
            value = values[name] = variable.as_python_constant()
            if not (_can_be_written_out(value) if name in constexprs else isinstance(value, int | float | None)):
                raise NotImplementedError(f"`{name}` is {value!r}, which generated code cannot hold")
        elif isinstance(proxy := variable.as_proxy(), torch.fx.Proxy) and "example_value" in proxy.node.meta:
            values[name] = proxy.node.meta["example_value"]
        else:
            raise NotImplementedError(f"`{name}` is no tensor, number or constant")
    accesses = _accesses(kernel, values)
    if accesses.reads_elsewhere or accesses.writes_elsewhere:
        raise NotImplementedError("it uses addresses that it loads or computes, whose tensors a graph cannot know")


def vet_in_dynamo(functions: Any) -> None:
    def wrap(value: Any) -> Any:
        from torch._dynamo.variables import ConstantVariable

        if not ConstantVariable.is_literal(value):
            raise NotImplementedError(f"the default {value!r} is no literal")
        return ConstantVariable.create(value)

    _vet(functions.DynamoTritonHOPifier, wrap, _check_in_dynamo)


def _checked_accesses(kernel: Any, values: Mapping[str, Any], descriptors: Mapping[str, Any]) -> _Accesses:
    if descriptors:
        tensors = [name for name, value in values.items() if _is_tensor(value)]
        return _Accesses(tensors, tensors, False, False)
    with torch._C._DisableTorchDispatch():
        accesses = _accesses(kernel, values)
    if accesses.writes_elsewhere:
        raise NotImplementedError(
            f"{jit_function_in(kernel).__name__} writes to addresses that it loads or computes, whose tensors a graph "
            "cannot know: launch it inside a torch.library.custom_op"
        )
    return accesses


def analyse_with_lowland(module: Any) -> None:
    """PyTorch would parse upstream's MLIR to learn this."""

    def identify_accessed_tensors(*arguments: Any) -> Any:
        from torch._inductor.dependencies import ReadWrites, StarDep
        from torch.utils._ordered_set import OrderedSet

        read, written = (OrderedSet[Any](map(StarDep, names)) for names in _checked_accesses(*arguments)[:2])
        return module.TensorAccesses(ReadWrites(read, written, OrderedSet()), can_fuse_epilogue=False)

    if hasattr(module, "identify_accessed_tensors"):
        module.identify_accessed_tensors = identify_accessed_tensors
    else:
        module.identify_mutated_tensors = lambda *arguments: _checked_accesses(*arguments).written
    _vet(module.TracingTritonHOPifier, lambda value: value, lambda kernel, arguments: None)
