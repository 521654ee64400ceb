"""What Triton keeps for each device beside a kernel's cache. Helion's tuner compiles ahead through it."""

from collections.abc import Iterator
from typing import Any

from lowland.jit.arguments import tensors_in
from lowland.jit.host.backends import make_backend
from lowland.jit.host.driver import current_target
from lowland.jit.stand_ins import TensorDescriptor
from lowland.language.dtypes import SHORT_NAMES


def mangle_type(arg: Any, specialize: bool = False) -> Any:
    """As a signature spells it."""
    if isinstance(arg, tuple):
        return tuple(map(mangle_type, arg))
    if isinstance(arg, (bool, float)):
        return "u1" if isinstance(arg, bool) else "fp32"
    if isinstance(arg, int):
        return (
            "constexpr"
            if specialize and arg == 1
            else "i32"
            if -(2**31) <= arg < 2**31
            else "i64"
            if arg < 2**63
            else "u64"
        )
    if not hasattr(arg, "data_ptr") and not isinstance(arg, TensorDescriptor):
        return "constexpr"
    element = SHORT_NAMES[str(next(tensors_in(arg)).dtype).rpartition(".")[2]]
    return f"tensordesc<{element}{list(arg.block_shape)}>" if isinstance(arg, TensorDescriptor) else f"*{element}"


def _specialisation(param: Any, value: Any) -> tuple[Any, Any]:
    kind = "constexpr" if param.is_constexpr else mangle_type(value, not param.do_not_specialize)
    if kind == "constexpr":
        return kind, value
    number = value.data_ptr() if hasattr(value, "data_ptr") else value
    is_exempt = param.do_not_specialize or param.do_not_specialize_on_alignment
    return kind, ("D" if number % 16 == 0 else "") if type(number) is int and not is_exempt else None


def create_binder(function: Any) -> tuple[Any, ...]:
    """A cache of keys, the target, its back end, and a function from a launch's arguments to their types."""

    def bind(*args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[tuple[Any, Any]], dict[str, Any]]:
        own = {name: kwargs.pop(name) for name in function.arg_names if name in kwargs}
        given = function.signature.bind(*args, **own)
        given.apply_defaults()
        return dict(given.arguments), list(map(_specialisation, function.params, given.arguments.values())), kwargs

    target = current_target()
    return {}, target, make_backend(target), bind


def get_iterable_path(iterable: Any, path: tuple[int, ...]) -> Any:
    for index in path:
        iterable = iterable[index]
    return iterable


def _leaves(value: Any, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        yield path, value


def find_paths_if(iterable: Any, pred: Any) -> list[tuple[int, ...]]:
    return [path for path, leaf in _leaves(iterable, ()) if pred(path, leaf)]
