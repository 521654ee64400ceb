"""Runs a function's statements at compile time. Each gives whether control can go on to the next."""

import ast
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lowland import language as tl
from lowland.jit.tracing.expressions import Evaluator, is_run_time, settled, unrolled
from lowland.jit.tracing.joins import CarriesMore, Join, LoopState, Undefined, widened_entry
from lowland.jit.tracing.source import assigned_names, has_own
from lowland.language.session import Handle, Restart
from lowland.language.values import build, emit, tensor

_RESULT = "the result"


class _ReturnsEarly(Restart):
    """A `return` under run-time control flow needs a block around the function, to leave."""


@dataclass
class _UnrolledLoop:
    depth: int
    exit: type[ast.stmt] | None = None


@dataclass
class _RunTimeLoop:
    state: LoopState
    region: Handle
    iteration: Handle | None  # the block that `continue` leaves


def _exits(statements: list[ast.stmt]) -> bool:
    return bool(statements) and isinstance(statements[-1], (ast.Return, ast.Break, ast.Continue))


class Walker(Evaluator):
    """One call of one function, which is inlined."""

    depth = 0  # of run-time branches and loops
    is_kernel = False
    result: Any = None
    exit: tuple[Handle, Join] | None = None
    loops: tuple[_UnrolledLoop | _RunTimeLoop, ...] = ()

    @property
    def is_in_run_time_loop(self) -> bool:
        return any(isinstance(loop, _RunTimeLoop) for loop in self.loops)

    def run_as_kernel(self) -> None:
        self.is_kernel = True
        self.run(self.source.tree.body)

    def run_as_helper(self) -> Any:
        mark, arguments = self.session.builder.mark(), dict(self.scope)
        try:
            self.run(self.source.tree.body)
            return self.result
        except _ReturnsEarly:
            self.session.builder.rewind(mark)
        self.scope, join = arguments, Join()
        self.exit = emit("block"), join
        if self.run(self.source.tree.body) and not join.is_reached:
            join.arrive({_RESULT: None})
        emit("end")
        return join.results()[_RESULT]

    def run(self, statements: list[ast.stmt]) -> bool:
        return all(self.visit(statement) is not False for statement in statements)

    @contextlib.contextmanager
    def _inside(self, loop: _UnrolledLoop | _RunTimeLoop | None = None) -> Iterator[None]:
        outer = self.depth, self.loops
        self.depth += not isinstance(loop, _UnrolledLoop)
        self.loops += (loop,) if loop else ()
        try:
            with contextlib.nullcontext() if isinstance(loop, _UnrolledLoop) else self.session.in_region(bool(loop)):
                yield
        finally:
            self.depth, self.loops = outer

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Call):
            self.visit(node.value)
            return
        callee = self.visit(node.value.func)
        if note := getattr(callee, "_must_use_result", None):
            name = ast.unparse(node.value.func)
            raise self.source.error(node, f"The result of {name} is not being used. {'' if note is True else note}")
        self.call(node.value, callee)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.bind(target, value)

    def is_constexpr(self, annotation: ast.expr) -> bool:
        return "constexpr" in ast.unparse(annotation) or self.visit(annotation) is tl.constexpr

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        value = self.visit(node.value) if node.value else None
        if isinstance(node.target, ast.Name) and self.is_constexpr(node.annotation):
            self.declared_constants.add(node.target.id)
        if node.value:
            self.bind(node.target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.bind(node.target, self.operate(node.op, self.visit(node.target), self.visit(node.value)))

    def visit_Assert(self, node: ast.Assert) -> None:
        tl.device_assert(self.visit(node.test), self.visit(node.msg) if node.msg else ast.unparse(node.test))

    def visit_With(self, node: ast.With) -> bool:
        with contextlib.ExitStack() as stack:
            for item in node.items:
                entered = stack.enter_context(self.visit(item.context_expr))
                if item.optional_vars:
                    self.assign(item.optional_vars, entered)
            return self.run(node.body)

    def visit_Return(self, node: ast.Return) -> bool:
        value = self.visit(node.value) if node.value else None
        value = settled(value) if self.session.dialect.returns_tensors else value
        if self.exit:
            block, join = self.exit
            join.arrive({_RESULT: value})
            if isinstance(mismatch := join.carriers[_RESULT], Undefined):
                raise TypeError(f"Inconsistent return types. {mismatch.reason}")
            emit("leave", block)
        elif not self.depth:
            self.result = value
        elif self.is_kernel:
            emit("return")
        else:
            raise _ReturnsEarly
        return False

    def visit_If(self, node: ast.If) -> bool:
        condition = self.visit(node.test)
        if not is_run_time(condition):
            return self.run(node.body if condition else node.orelse)
        first, second = node.body, node.orelse
        if _exits(second) and not _exits(first):
            condition, first, second = ~build("truth", condition), second, first
        before, join = dict(self.scope), Join()
        emit("if", condition)
        with self._inside():
            goes_on = self.run(first)
        if not goes_on:
            # The other branch is now the only way on, so it needs no region and keeps all that it defines.
            emit("end")
            self.scope = before
            return self.run(second)
        changed = [name for name in assigned_names(first + second) if self.source.may_be_read(name, node)]
        self._arrive(join, changed)
        emit("else")
        self.scope = dict(before)
        with self._inside():
            if self.run(second):
                self._arrive(join, changed)
        emit("end")
        self.scope = before | join.results()
        return True

    def _arrive(self, join: Join, names: list[str]) -> None:
        def unset(name: str) -> Undefined:
            return Undefined(f"{name} is not defined on every path to here: assign it before the `if`")

        join.arrive({name: self.scope[name] if name in self.scope else unset(name) for name in names})

    def visit_Break(self, node: ast.Break | ast.Continue) -> bool:
        loop = self.loops[-1]
        if isinstance(loop, _RunTimeLoop):
            loop.state.hand_on(self.scope)
            emit("leave", loop.region if isinstance(node, ast.Break) else loop.iteration)
        elif loop.depth == self.depth:
            loop.exit = type(node)
        else:
            raise NotImplementedError("an unrolled loop cannot be left on a run-time condition: use `range`")
        return False

    visit_Continue = visit_Break

    def visit_For(self, node: ast.For) -> bool:
        iterable = self.visit(node.iter)
        if not isinstance(iterable, tl.range):
            goes_on = self._unroll(node, unrolled(iterable))
            for name in assigned_names([node.target]):
                if not self.source.outlives_loops(name):
                    self.scope[name] = Undefined(f"{name} is not defined outside its loop")
            return goes_on
        self._count(node, iterable)
        return True

    def _count(self, node: ast.For, bounds: tl.range) -> None:
        if not isinstance(node.target, ast.Name):
            raise TypeError("a loop over a range has one counter")
        counter = node.target.id

        def open_loop() -> Handle:
            return emit("for", bounds.start, bounds.end, bounds.step)

        def begin_iteration(region: Handle) -> bool:
            self.scope[counter] = tensor(region.handle)
            return True

        if not self.source.outlives_loops(counter):
            self.scope.pop(counter, None)
        elif isinstance(self.scope.get(counter, Undefined("")), Undefined):
            self.scope[counter] = 0
        self._loop(node, open_loop, begin_iteration)

    def visit_While(self, node: ast.While) -> bool:
        if set(assigned_names([node.test])) & self.scope.keys():
            self.refuse_named_expressions("the condition of a `while`, for a name that is already defined", node.test)
        is_endless = False

        def begin_iteration(region: Handle) -> bool:
            nonlocal is_endless
            condition = self.visit(node.test)
            is_endless = not is_run_time(condition) and bool(condition)
            if not is_endless:
                emit("if", ~build("truth", condition if isinstance(condition, tensor) else False))
                emit("leave", region)
                emit("end")
            return is_run_time(condition) or is_endless

        self._loop(node, lambda: emit("loop"), begin_iteration)
        return not is_endless or has_own(ast.Break, node.body)

    def _unroll(self, node: ast.For, items: Any) -> bool:
        for item in items:
            self.assign(node.target, item)
            loop = _UnrolledLoop(self.depth)
            with self._inside(loop):
                goes_on = self.run(node.body)
            if not goes_on and loop.exit is not ast.Continue:
                return loop.exit is ast.Break
        return self.run(node.orelse)

    def _loop(
        self, node: ast.For | ast.While, open_loop: Callable[[], Handle], begin: Callable[[Handle], bool]
    ) -> None:
        if node.orelse:
            raise NotImplementedError("`else` after a run-time loop is not supported")
        changed = [name for name in assigned_names([node]) if self.source.may_be_read(name, node, inside_too=True)]
        before = dict(self.scope)
        while True:
            live = {
                name: before[name] for name in changed if name in before and not isinstance(before[name], Undefined)
            }
            state = LoopState(live)
            try:
                self._iterate(node, before, state, open_loop(), begin)
                break
            except CarriesMore as more:
                if more.loop is not state:
                    raise
                self.session.builder.rewind(state.mark)
                if self.exit:
                    self.exit[1].rewind(state.mark)
                before[more.name] = widened_entry(more.name, before[more.name], more.value)
        inner = {
            name: Undefined(f"{name} is not defined outside its loop: assign it before the loop") for name in changed
        }
        self.scope = inner | before | state.results()

    def _iterate(
        self,
        node: ast.For | ast.While,
        before: dict[str, Any],
        state: LoopState,
        region: Handle,
        begin: Callable[[Handle], bool],
    ) -> None:
        self.scope = before | state.at_top()
        if begin(region):
            iteration = emit("block") if has_own(ast.Continue, node.body) else None
            with self._inside(_RunTimeLoop(state, region, iteration)):
                if self.run(node.body):
                    state.hand_on(self.scope)
            if iteration:
                emit("end")
        emit("end")
