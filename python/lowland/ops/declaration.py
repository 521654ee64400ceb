"""The decorator that makes a function one of torch_npu's operators."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from lowland.check.watch import has_ascend_limits
from lowland.device import shim
from lowland.errors import ArgumentError
from lowland.memory import check_memory, is_distributed
from lowland.ops.arguments import Lengths, not_built
from lowland.ops.autocast import without_autocast
from lowland.ops.capture import captured_call
from lowland.ops.gradients import Gradient, check_is_no_leaf, refusing_gradient, tracked_among, with_gradient
from lowland.ops.negation import call_resolved, is_negated
from lowland.ops.opaque import enters_graph

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = frozenset((int, float, bool, str, type(None)))
# With only such parameters, an operator is one node for Dynamo. Inductor decomposes it; npugraph_ex runs its kernel.
_PLAIN_TYPES = Tensor, Tensor | None, int, float, bool, str


class Declaration(NamedTuple):
    function: Callable[..., Any]
    unbuilt: dict[str, str]  # each keyword's type in the schema
    written: list[str]
    schema: Mapping[str, str] | None
    steps: Callable[..., Any] | None  # of an opaque operator: the function as it runs outside a graph


DECLARED: dict[str, Declaration] = {}
NAMESPACES = {"npu": DECLARED}


def operator(
    *,
    unbuilt: Mapping[str, str] = {},
    writes: str = "",
    schema: Mapping[str, str] | None = {},
    refuses_gradient: bool = False,
    gradient: Gradient | None = None,
    opaque: bool = False,
    namespace: str = "npu",
) -> Callable[[Function], Function]:
    """Publishes a function, and puts its name before the errors that it raises about its arguments.

    It runs outside autocast, and never meets a tensor that is freed or lazily negated.

    `unbuilt` lists, by their type in a schema, Ascend's keywords that the function lacks. Each is an error unless it is
    None, 0 or empty. `writes` names the tensors that it changes. `schema` declares the parameters that its annotations
    do not describe; with None it is not under torch.ops.npu. With `refuses_gradient`, a backward pass through its
    results or what it writes is an error, where it would otherwise pass the inputs by. With `gradient`, it calls
    that function. A graph holds an `opaque` one as a single node. Another package's operator gives its own `namespace`
    in torch.ops.
    """
    kinds = {keyword: kind for kind, keywords in unbuilt.items() for keyword in keywords.split()}

    def declare(function: Function) -> Function:
        name, written, signature = function.__name__, writes.split(), inspect.signature(function)
        # One that takes any keywords hands them to another operator.
        delegates = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())

        def run(tensors: list[Tensor], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if schema is not None and any(map(is_negated, tensors)):
                return call_resolved(function, written, arguments, keywords)
            return function(*arguments, **keywords)

        def run_unseen(tensors: list[Tensor], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if not tracked_among(tensors):
                return run(tensors, arguments, keywords)
            given = signature.bind(*arguments, **keywords).arguments if written or gradient else {}
            for each in written:
                check_is_no_leaf(each, given[each])
            with torch.no_grad():
                results = run(tensors, arguments, keywords)
            if gradient:
                return with_gradient(name, results, given, gradient)
            return refusing_gradient(name, results, tensors, [given[each] for each in written])

        chosen = run_unseen if refuses_gradient or gradient else run

        is_plain = all(each.annotation in _PLAIN_TYPES for each in signature.parameters.values())
        is_one_node = is_plain and schema == {} and not (opaque or written or kinds)

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                if kinds:
                    _remove_unbuilt(keywords, kinds)
                tensors = _tensors_among((*arguments, *keywords.values()))
                if torch.compiler.is_dynamo_compiling():
                    if is_one_node and enters_graph(arguments, keywords):
                        return _operator(namespace, name)(*arguments, **keywords)
                    return without_autocast(chosen, tensors, arguments, keywords)
                if not all(map(shim.has_memory, tensors)):
                    if not delegates and any(map(is_distributed, tensors)):
                        return _on_each_rank(call, signature.bind(*arguments, **keywords), written)
                    if is_one_node and torch._ops._len_torch_dispatch_stack_pre_dispatch():
                        return _operator(namespace, name)(*arguments, **keywords)
                    with _checked(signature.bind(*arguments, **keywords).arguments):
                        return without_autocast(chosen, tensors, arguments, keywords)
                if torch._C._is_any_autocast_enabled():
                    return shim.call_allocating(without_autocast, chosen, tensors, arguments, keywords)
                return shim.call_allocating(chosen, tensors, arguments, keywords)
            except (ArgumentError, NotImplementedError) as error:
                error.args = (f"{name}: {str(error).removeprefix(f'{name}: ')}",)
                raise

        @functools.wraps(function)
        def steps(*arguments: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_dynamo_compiling() and shim.is_capturing():
                return captured_call(call, arguments, keywords)
            return call(*arguments, **keywords)

        published = has_ascend_limits(_entering_graphs(steps, kinds, namespace) if opaque else call)
        declaration = Declaration(published, kinds, written, schema, has_ascend_limits(steps) if opaque else None)
        NAMESPACES.setdefault(namespace, {})[name] = declaration
        return cast(Function, published)

    return declare


def _operator(namespace: str, name: str) -> Any:
    return getattr(getattr(torch.ops, namespace), name).default


def _entering_graphs(steps: Callable[..., Any], unbuilt: Mapping[str, str], namespace: str) -> Callable[..., Any]:
    name, parameters = steps.__name__, inspect.signature(steps).parameters
    # These take a list or a tensor, and their schema only one of the two.
    lists = [each for each in parameters if parameters[each].annotation == Lengths and each != "group_list"]

    @functools.wraps(steps)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if enters_graph(arguments, keywords):
            is_misfit = any(isinstance(keywords.get(each), Tensor) for each in lists)
            if not (is_misfit or isinstance(keywords.get("group_list"), Sequence)):
                given = {key: value for key, value in keywords.items() if key not in unbuilt or _is_set(value)}
                return _operator(namespace, name)(*arguments, **given)
        return steps(*arguments, **keywords)

    return call


def _on_each_rank(call: Callable[..., Any], bound: inspect.BoundArguments, written: list[str]) -> Any:
    from lowland.ops.sharding import local, rules  # PyTorch's DTensor takes long to import

    def on_parts(**parts: Any) -> Any:
        bound.arguments.update(parts)
        return call(*bound.args, **bound.kwargs)

    bound.apply_defaults()
    given = dict(bound.arguments)
    written = [name for name in written if given[name] is not None]
    return local.run(on_parts, given, rules.rule_for(call.__name__, given), written)


def _is_set(value: Any) -> bool:
    return isinstance(value, Tensor) or bool(value)


def _remove_unbuilt(keywords: dict[str, Any], unbuilt: Mapping[str, str]) -> None:
    for keyword in [each for each in keywords if each in unbuilt]:
        if _is_set(keywords.pop(keyword)):
            raise not_built(keyword)


def _tensors_among(values: Iterable[Any]) -> list[Tensor]:
    tensors = []
    for value in values:
        if type(value) in _SCALARS:  # which is quicker than `isinstance`
            continue
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple) and value and type(value[0]) is not int:
            tensors += _tensors_among(value)
    return tensors


def _checked(given: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """Returns the mode of any fake tensors, in which a kernel is refused as it is under a tracer."""
    mode: AbstractContextManager[Any] = nullcontext()
    for name, value in given.items():
        for tensor in _tensors_among(value.values() if isinstance(value, dict) else [value]):
            if isinstance(tensor, FakeTensor) and not torch._C._len_torch_dispatch_stack():
                mode = tensor.fake_mode
            check_memory(name, tensor)
    return mode
