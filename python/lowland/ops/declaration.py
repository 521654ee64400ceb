"""The decorator that makes a function one of torch_npu's operators."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built
from lowland.ops.negation import call_resolved, has_negated

Function = TypeVar("Function", bound=Callable[..., Any])


class Declaration(NamedTuple):
    function: Callable[..., Any]
    unbuilt: dict[str, str]  # each keyword's type in the schema
    written: list[str]
    schema: Mapping[str, str] | None


DECLARED: dict[str, Declaration] = {}


def operator(
    *,
    unbuilt: Mapping[str, str] = {},
    writes: str = "",
    schema: Mapping[str, str] | None = {},
    refuses_gradient: bool = False,
) -> Callable[[Function], Function]:
    """Publishes a function, and puts its name before the errors that it raises about its arguments.

    `unbuilt` lists, by their type in a schema, Ascend's keywords that the function lacks. Each is an error unless it is
    None, 0 or empty. `writes` names the tensors that it changes. `schema` declares the parameters that its annotations
    do not describe; with None it is not under torch.ops.npu. With `refuses_gradient`, a backward pass through its
    results is an error, where it would otherwise pass the inputs by.
    """
    kinds = {keyword: kind for kind, keywords in unbuilt.items() for keyword in keywords.split()}

    def declare(function: Function) -> Function:
        name, written = function.__name__, writes.split()
        run = _without_gradient(function) if refuses_gradient else function

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                if kinds:
                    _remove_unbuilt(keywords, kinds)
                if schema is not None and has_negated((*arguments, *keywords.values())):
                    return call_resolved(run, written, arguments, keywords)
                return run(*arguments, **keywords)
            except (ArgumentError, NotImplementedError) as error:
                error.args = (f"{name}: {error}",)
                raise

        DECLARED[name] = Declaration(call, kinds, written, schema)
        return cast(Function, call)

    return declare


def _remove_unbuilt(keywords: dict[str, Any], unbuilt: Mapping[str, str]) -> None:
    for keyword in [each for each in keywords if each in unbuilt]:
        value = keywords.pop(keyword)
        if isinstance(value, Tensor) or value:
            raise not_built(keyword)


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, results: list[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
        context.name_of_operator = name
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> None:
        raise not_built(f"{context.name_of_operator}: a gradient")


def _without_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        tracked = _tracked((*arguments, *keywords.values())) if torch.is_grad_enabled() else []
        if not tracked:
            return function(*arguments, **keywords)
        with torch.no_grad():
            results = function(*arguments, **keywords)
        if isinstance(results, Tensor):
            return _NoGradient.apply(function.__name__, [results], *tracked)[0]
        return type(results)(_NoGradient.apply(function.__name__, list(results), *tracked))

    return call


def _tracked(arguments: tuple[Any, ...]) -> list[Tensor]:
    return [
        each
        for argument in arguments
        for each in (argument if isinstance(argument, list | tuple) else (argument,))
        if isinstance(each, Tensor) and each.requires_grad
    ]
