"""Evaluates a kernel's expressions: constants in Python, and everything else into IR."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from lowland import language as tl
from lowland.jit.errors import CompilationError, CompileTimeAssertionFailure, UnsupportedLanguageConstruct
from lowland.jit.tracing import names
from lowland.jit.tracing.guards import watched_call
from lowland.jit.tracing.joins import Join, Undefined
from lowland.jit.tracing.source import Source, assigned_names
from lowland.language.constant import plain, tuple_like
from lowland.language.debugging import StaticAssertionError
from lowland.language.limits import DEEPEST_SYNTAX, LimitError, check_growth, check_length
from lowland.language.loops import Bounds
from lowland.language.session import Session, current
from lowland.language.values import Bundle, build, emit, static, static_ints, tensor

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: tl.dot,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda value: build("not", value) if isinstance(value, tensor) else not value,
    ast.Eq: lambda left, right: left is right if left is None or right is None else left == right,
    ast.NotEq: lambda left, right: left is not right if left is None or right is None else left != right,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_GROWING: dict[type, str] = {ast.Mult: "*", ast.Pow: "**", ast.LShift: "<<"}


def is_run_time(value: Any) -> bool:
    return isinstance(value, tensor) and value.constant is None


def settled(value: Any) -> Any:
    """As in Triton, a number that is assigned becomes a tensor, with a type of its own."""
    if isinstance(value, tuple):
        current().spend(len(value))
        return tuple_like(type(value), map(settled, value))
    return tl.to_tensor(value) if isinstance(value, (int, float)) else value


def unrolled(iterable: Any) -> Any:
    if isinstance(iterable, Bounds):
        iterable = range(*static_ints((iterable.start, iterable.end, iterable.step), "each bound of an unrolled loop"))
    if isinstance(iterable, tensor):
        raise TypeError("cannot iterate over a tensor: loop over range(...)")
    return check_length(iterable)


class Evaluator:
    def __init__(self, session: Session, function: Any, source: Source, scope: dict[str, Any]) -> None:
        self.session, self.function, self.source, self.scope = session, function, source, scope
        self.declared_constants: set[str] = set()  # by `name: tl.constexpr`, until they are assigned

    def visit(self, node: ast.AST) -> Any:
        """Whatever goes wrong below comes out as a CompilationError at the innermost node."""
        session = self.session
        outer = session.source, session.node
        session.source, session.node = self.source, node
        session.syntax_depth += 1
        try:
            session.spend(1)
            if session.syntax_depth > DEEPEST_SYNTAX:
                raise LimitError("statements and expressions nest over {} deep", DEEPEST_SYNTAX, "name some parts")
            handler = getattr(self, "visit_" + type(node).__name__, None)
            if handler is None:
                raise NotImplementedError(f"Python's `{type(node).__name__}` is not supported in a kernel")
            if session.witness:
                session.witness.visited(self, node)
            return handler(node)
        except CompilationError:
            raise
        except StaticAssertionError as error:
            raise self.source.error(node, str(error), CompileTimeAssertionFailure) from None
        except Exception as error:
            kind = UnsupportedLanguageConstruct if isinstance(error, NotImplementedError) else CompilationError
            raise self.source.error(node, repr(error), kind) from error
        finally:
            session.source, session.node = outer
            session.syntax_depth -= 1

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            if not isinstance(value, tuple) or len(value) < len(target.elts):
                raise ValueError(f"cannot unpack {value!r} into {len(target.elts)} names")
            # As in Triton, items beyond the names are dropped.
            for part, item in zip(target.elts, value, strict=False):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript) and isinstance(whole := self.visit(target.value), tuple):
            items = list(whole)
            items[self.visit(target.slice)] = value
            self.assign(target.value, tuple_like(type(whole), items))
        else:
            raise NotImplementedError("only names and the items of tuples can be assigned; tensors never change")

    def is_declared_constant(self, target: ast.expr) -> bool:
        return isinstance(target, ast.Name) and target.id in self.declared_constants

    def bind(self, target: ast.expr, value: Any) -> None:
        """What `=` does."""
        if isinstance(target, ast.Tuple) and isinstance(value, tuple) and self.declared_constants:
            kept = [self.is_declared_constant(part) for part in target.elts] + [False] * len(value)
            value = tuple(item if keeps else settled(item) for item, keeps in zip(value, kept, strict=False))
        elif not self.is_declared_constant(target):
            value = settled(value)
        self.declared_constants -= set(assigned_names([target])) if self.declared_constants else set()
        self.assign(target, value)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.visit(node.value))
        return self.scope[node.target.id]

    def refuse_named_expressions(self, place: str, *nodes: ast.expr) -> None:
        """Where the value of the name would not be carried out of a region."""
        if any(isinstance(inner, ast.NamedExpr) for node in nodes for inner in ast.walk(node)):
            raise NotImplementedError(f"`:=` is not supported in {place}: assign the name in a statement")

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self.scope:
            return names.outer_value(self.session, self.function, node.id)
        value = self.scope[node.id]
        if isinstance(value, Undefined):
            raise NameError(value.reason)
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return names.attribute(self.session, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        whole, index = self.visit(node.value), self.visit(node.slice)
        if isinstance(whole, (int, float)):
            whole = tl.to_tensor(whole)
        return plain(whole[index if isinstance(whole, (tensor, Bundle)) else static(index)])

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: list[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from unrolled(self.visit(node.value))
            else:
                yield self.visit(node)

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return check_length(tuple(self._items(node.elts)))

    visit_List = visit_Tuple

    def _comprehended(self, element: ast.expr, clauses: list[ast.comprehension]) -> Iterator[Any]:
        if not clauses:
            yield self.visit(element)
            return
        for item in unrolled(self.visit(clauses[0].iter)):
            self.assign(clauses[0].target, plain(item))
            if all(self.visit(test) for test in clauses[0].ifs):
                yield from self._comprehended(element, clauses[1:])

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        self.refuse_named_expressions("a comprehension", node)
        outer, self.scope = self.scope, dict(self.scope)
        items = tuple(self._comprehended(node.elt, node.generators))
        self.scope = outer
        return items

    visit_GeneratorExp = visit_ListComp

    def visit_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(self.visit(part) for part in node.values)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.visit(node.value)
        value = value if is_run_time(value) else static(value)
        converted = value if node.conversion < 0 else {"s": str, "r": repr, "a": ascii}[chr(node.conversion)](value)
        return format(converted, self.visit(node.format_spec) if node.format_spec else "")

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return OPERATORS[type(node.op)](self.visit(node.operand))

    def operate(self, operation: ast.AST, left: Any, right: Any) -> Any:
        if isinstance(operation, ast.operator) and (isinstance(left, tuple) or isinstance(right, tuple)):
            left, right = static(left), static(right)
        if type(operation) in _GROWING:
            check_growth(_GROWING[type(operation)], left, right)
        result = OPERATORS[type(operation)](left, right)
        if isinstance(result, (tuple, str)):
            self.session.spend(len(check_length(result)))
        return result

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> Any:
        values = [self.visit(part) for part in (node.left, *node.comparators)]
        results = (self.operate(operation, *values[index : index + 2]) for index, operation in enumerate(node.ops))
        return functools.reduce(operator.and_, results)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """A constant that decides the result cuts it short. Tensors are all evaluated."""
        deciding = isinstance(node.op, ast.Or)
        tensors = []
        for part in node.values:
            value = self.visit(part)
            if isinstance(value, tensor):
                tensors.append(value)
            elif bool(value) == deciding:
                return value
        return functools.reduce(tensor.logical_or if deciding else tensor.logical_and, tensors) if tensors else value

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        if not is_run_time(condition):
            value = self.visit(node.body if condition else node.orelse)
            return settled(value) if isinstance(condition, tensor) else value
        sides = node.body, node.orelse
        self.refuse_named_expressions("a side of `x if c else y` on a run-time condition", *sides)
        if not any(isinstance(inner, ast.Call) for side in sides for inner in ast.walk(side)):
            values = [self.visit(side) for side in sides]
            types = {value.type for value in values if isinstance(value, tensor)}
            if len(types) <= 1 and all(isinstance(value, (tensor, int, float)) for value in values):
                return tl.where(condition, *values)
        join = Join()
        emit("if", condition)
        for side, closer in zip(sides, ("else", "end"), strict=True):
            join.arrive({"its value": self.visit(side)})
            emit(closer)
        (value,) = join.results().values()
        if isinstance(value, Undefined):
            raise TypeError(f"Ternary expression with dynamic condition has inconsistent types. {value.reason}")
        return value

    def visit_Call(self, node: ast.Call) -> Any:
        return self.call(node, self.visit(node.func))

    def call(self, node: ast.Call, callee: Any) -> Any:
        args = tuple(self._items(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        return self.apply(node, callee, args, kwargs)

    def apply(self, node: ast.Call, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if id(callee) in names.IN_KERNELS:
            return names.IN_KERNELS[id(callee)](*args, **kwargs)
        if getattr(callee, "__module__", None) == "builtins":
            args = tuple(unrolled(arg) if isinstance(arg, Bounds) else arg for arg in args)
        try:
            result = plain(watched_call(self.session, callee, args, kwargs))
        except CompilationError as error:
            raise self.source.error(node, f"in this call:\n{error}", type(error)) from error
        if self.session.witness:
            self.session.witness.called(self, node, callee, args, kwargs, result)
        return result
