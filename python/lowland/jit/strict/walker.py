"""What Triton asks of a kernel's syntax, its names, and the types that they have across branches and loops."""

import ast
import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

from lowland import language as tl
from lowland._core.launcher import ABSENT
from lowland.jit.strict import operations
from lowland.jit.strict.refusal import RefusedByTriton, require
from lowland.jit.tracing.guards import is_ours, watch_name
from lowland.jit.tracing.joins import CarriesMore, Undefined, leaves_of
from lowland.jit.tracing.statements import Walker
from lowland.language.extending import Aggregate
from lowland.language.values import Bundle, as_tuple, tensor
from lowland.settings import is_switched_on

_BUILTINS = frozenset("float getattr hasattr int isinstance len list max min print range".split())
_NO_SUCH_SYNTAX = {
    ast.Break: "there is no `break`: put the condition in a `while`",
    ast.Continue: "there is no `continue`: put the rest of the loop under an `if`",
    ast.GeneratorExp: "there are no generator expressions: write a list comprehension",
}


def _may_be_global(value: Any) -> bool:
    if isinstance(value, type) and (issubclass(value, Aggregate) or hasattr(value, "_fields")):
        return True
    if value is None or isinstance(value, (types.ModuleType, tl.constexpr, tl.dtype)) or is_ours(value):
        return True
    return hasattr(type(value), "cache_key") or getattr(value, "__triton_builtin__", False)


def _types_of(value: Any) -> list[Any]:
    """None for a constant, whose value may change."""
    return [leaf.type if isinstance(leaf, tensor) else None for leaf in leaves_of(value)]


def _shown(value: Any) -> str:
    return str(value.type) if isinstance(value, tensor) else f"the constant {value!r}"


def _has_return(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Return) for inner in ast.walk(node))


class StrictWalker(Walker):
    """Builds what a Walker builds, unless Triton would refuse it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._values: dict[ast.AST, Any] = {}  # what each node last gave
        self._branches: list[dict[str, Any]] = []  # the scopes at the ends of the current `if`'s
        self._returned: list[Any] = []
        self._is_dead = False

    def visit(self, node: ast.AST) -> Any:
        self._values[node] = super().visit(node)
        return self._values[node]

    def run(self, statements: list[ast.stmt]) -> bool:
        if statements is self.source.tree.body:
            self._check_parameters()
        for place, statement in enumerate(statements):
            if self.visit(statement) is False:
                if not isinstance(statement, ast.Return):
                    self._compile_and_drop(statements[place + 1 :])
                return False
        return True

    def _compile_and_drop(self, statements: list[ast.stmt]) -> None:
        """Triton compiles what follows an `if` that has returned, and so finds its mistakes."""
        mark, outer = self.session.builder.mark(), (dict(self.scope), self._is_dead)
        self._is_dead = True
        self.run(statements)
        self.session.builder.rewind(mark)
        self.scope, self._is_dead = outer

    def _check_parameters(self) -> None:
        try:
            operations.check_value(tuple(self.scope.values()))
        except RefusedByTriton as error:
            raise self.source.error(self.source.tree, repr(error)) from error
        arguments = self.source.tree.args
        for annotation in (each.annotation for each in (*arguments.args, *arguments.kwonlyargs) if each.annotation):
            for name in (each for each in ast.walk(annotation) if isinstance(each, ast.Name)):
                if name.id not in self.scope and watch_name(self.session, self.function, name.id) is not ABSENT:
                    self.visit(name)

    def visit_Break(self, node: ast.AST) -> bool:
        raise RefusedByTriton(_NO_SUCH_SYNTAX[type(node)])

    visit_Continue = visit_GeneratorExp = visit_Break  # type: ignore[assignment]

    def visit_Name(self, node: ast.Name) -> Any:
        value = super().visit_Name(node)
        if node.id in self.scope or node.id in _BUILTINS:
            return value
        is_defined = node.id in self.function.__globals__ or node.id in self.function.__code__.co_freevars
        require(is_defined, f"Python's `{node.id}` is not defined in a kernel")
        require(
            _may_be_global(watch_name(self.session, self.function, node.id))
            or is_switched_on("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"),
            f"Cannot access global variable {node.id}: make it with `{node.id} = tl.constexpr(...)`",
        )
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        value = super().visit_Attribute(node)
        operations.check_attribute(owner := self._values[node.value], node.attr)
        if node.attr == "T":
            self.session.needs.called(tl.trans, (owner,), {}, value, self.session.region_depth)
        return value

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        value = super().visit_Subscript(node)
        operations.check_index(self._values[node.value], self._values[node.slice])
        return value

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        require(not any(isinstance(each, ast.Starred) for each in node.elts), "`*` only unpacks a call's arguments")
        return super().visit_Tuple(node)

    visit_List = visit_Tuple

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        require(len(node.generators) == 1, "nested comprehensions are not supported")
        items = super().visit_ListComp(node)
        require(isinstance(self._values[node.generators[0].iter], tuple), "a comprehension must run over a tuple")
        return items

    def visit_FormattedValue(self, node: ast.FormattedValue) -> str:
        text = super().visit_FormattedValue(node)
        require(not isinstance(self._values[node.value], tensor), "an f-string takes only constants")
        return text

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = super().visit_UnaryOp(node)
        operations.check_unary(node.op, self._values[node.operand])
        return value

    def operate(self, operation: ast.AST, left: Any, right: Any) -> Any:
        value = super().operate(operation, left, right)
        operations.check_binary(operation, left, right)
        return value

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        value = super().visit_BoolOp(node)
        operands = [each for each in map(self._values.get, node.values) if isinstance(each, tensor)]
        if isinstance(value, tensor) and len(operands) > 1:
            operations.check_logical(*operands)
        return value

    def _check_condition(self, test: ast.expr) -> None:
        value = self._values[test]
        is_taken = value is None or isinstance(value, (tensor, int))
        require(is_taken, f"a constant condition must be a bool, an int or None, not {type(value).__name__}")

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        value = super().visit_IfExp(node)
        self._check_condition(node.test)
        if isinstance(condition := self._values[node.test], tensor):
            require(not condition.shape, "the condition of `x if c else y` must be a scalar: use tl.where")
            sides = [self._values[side] for side in (node.body, node.orelse)]
            require(all(isinstance(side, (tensor, int, float)) for side in sides), "each side must be a tensor")
            first, second = (tl.to_tensor(side).type for side in sides)
            require(first is second, f"Ternary expression with dynamic condition has types {first} and {second}")
        return value

    def call(self, node: ast.Call, callee: Any) -> Any:
        require(all(each.arg for each in node.keywords), "a call cannot unpack with `**`")
        return super().call(node, callee)

    def apply(self, node: ast.Call, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if callee is int or callee is float:
            require(not any(isinstance(each, tensor) for each in args), "Python cannot convert a tensor: use .to()")
        if getattr(callee, "noinline", False):
            are_scalars = all(each.numel == 1 for each in args if isinstance(each, tensor))
            require(are_scalars, "a function that is marked noinline takes only scalars")
        result = super().apply(node, callee, args, kwargs)
        callee, args = operations.unbound(tl.device_print if callee is print else callee, args)
        operations.check_call(callee, args, kwargs, result)
        self.session.needs.called(callee, args, kwargs, result, self.session.region_depth)
        return result

    def assign(self, target: ast.expr, value: Any) -> None:
        require(isinstance(target, (ast.Name, ast.Tuple)), "only a name or a tuple of names can be assigned")
        if isinstance(target, ast.Tuple) and isinstance(value, tuple):
            require(len(value) <= len(target.elts), f"too many values to unpack (expected {len(target.elts)})")
        super().assign(target, value)

    def bind(self, target: ast.expr, value: Any) -> None:
        if not self.is_declared_constant(target):
            for each in (item for part in as_tuple(value) for item in as_tuple(part)):
                is_taken = each is None or isinstance(each, (tensor, Bundle, tl.dtype, tuple, int, float))
                require(is_taken, f"{each!r} cannot become a tensor: annotate the name with tl.constexpr")
        super().bind(target, value)

    def visit_Assign(self, node: ast.Assign) -> None:
        require(len(node.targets) == 1, "an assignment has only one `=`")
        super().visit_Assign(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        name = ast.unparse(node.target)
        if node.value and self.is_constexpr(node.annotation) and not isinstance(self.scope.get(name), Undefined):
            require(name not in self.scope, f"{name} is already defined. constexpr cannot be reassigned")
        super().visit_AnnAssign(node)

    def visit_With(self, node: ast.With) -> bool:
        require(not _has_return(node), "Cannot have `return` statements inside `with` statements")
        return super().visit_With(node)

    def visit_Return(self, node: ast.Return) -> bool:
        require(not self.is_in_run_time_loop, "Cannot have `return` statements inside `while` or `for` statements")
        if not self._is_dead:
            super().visit_Return(node)
        elif node.value:
            self.visit(node.value)
        value = self._values[node.value] if node.value else None
        self._returned.append(value)
        first = self._returned[0]
        pairs = zip(as_tuple(first), as_tuple(value), strict=False)
        is_alike = len(as_tuple(first)) == len(as_tuple(value)) and all(map(_may_both_be_returned, pairs))
        require(is_alike, f"Return type mismatch: {_shown(first)} and {_shown(value)}")
        return False

    def visit_If(self, node: ast.If) -> bool:
        outer, self._branches = self._branches, []
        try:
            goes_on, branches = super().visit_If(node), self._branches
        finally:
            self._branches = outer
        self._check_condition(node.test)
        if isinstance(self._values[node.test], tensor) and self.is_in_run_time_loop:
            require(not _has_return(node), "Cannot have `return` statements inside `while` or `for` statements")
        if len(branches) == 2:
            self._compare(branches[0], branches[1], "Mismatched type for {} between the branches: {} and {}")
        return goes_on

    def visit_While(self, node: ast.While) -> bool:
        with self._as_loop(1):
            goes_on = super().visit_While(node)
        operations.require_tensor(self._values[node.test], "the condition of a `while`")
        return goes_on

    def visit_For(self, node: ast.For) -> bool:
        require(not node.orelse, "a loop cannot have `else`")
        goes_on = super().visit_For(node)
        iterable = self._values[node.iter]
        is_range = isinstance(node.iter, ast.Call) and isinstance(iterable, (tl.range, tl.static_range))
        require(is_range, "Only `range` and `static_range` iterators are currently supported")
        return goes_on

    @contextlib.contextmanager
    def _as_loop(self, stages: int | None) -> Iterator[None]:
        self.session.needs.enter_loop(stages, self.session.region_depth + 1)
        try:
            yield
        finally:
            self.session.needs.leave_loop()

    def _count(self, node: ast.For, bounds: tl.range) -> None:
        with self._as_loop(bounds.num_stages):
            super()._count(node, bounds)

    @contextlib.contextmanager
    def _inside(self, loop: Any = None) -> Iterator[None]:
        before, depth = dict(self.scope), self.depth
        if loop and isinstance(self.session.node, ast.For):
            before.pop(ast.unparse(self.session.node.target), None)
        where = "in the loop" if loop else "in a branch"
        compare = functools.partial(self._compare, before, message=f"{{}} is {{}}, and is re-assigned to {{}} {where}")
        try:
            with super()._inside(loop):
                is_run_time = self.depth > depth
                yield
        except CarriesMore as more:
            if more.loop is getattr(loop, "state", None):
                compare(self.scope)
            raise
        if is_run_time:
            compare(self.scope)
        if not loop:
            self._branches.append(dict(self.scope))

    def _compare(self, first: dict[str, Any], second: dict[str, Any], message: str) -> None:
        for name, value in first.items():
            other = second.get(name)
            if other is not value and not any(each is None or isinstance(each, Undefined) for each in (value, other)):
                require(_types_of(value) == _types_of(other), message.format(name, _shown(value), _shown(other)))


def _may_both_be_returned(pair: tuple[Any, Any]) -> bool:
    if all(isinstance(each, (tensor, int, float)) for each in pair):
        return tl.to_tensor(pair[0]).type is tl.to_tensor(pair[1]).type
    return type(pair[0]) is type(pair[1])
