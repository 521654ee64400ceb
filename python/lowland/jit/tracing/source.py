"""A function's source, and what can be read off its syntax."""

import ast
import functools
import gc
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lowland.jit.errors import CompilationError, show_place

Position = tuple[int, int]


def _start(node: ast.stmt | ast.expr) -> Position:
    return node.lineno, node.col_offset


def _end(node: ast.stmt | ast.expr) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """In a fixed order, so that the IR is the same in every process."""
    names = []
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.append(node.id)
    return list(dict.fromkeys(names))


def has_own(kind: type[ast.stmt], statements: Iterable[ast.AST]) -> bool:
    """Whether they hold a `break` or `continue` that belongs to no loop among them."""
    inner = (node for node in statements if not isinstance(node, (ast.For, ast.While, ast.expr)))
    return any(isinstance(node, kind) or has_own(kind, ast.iter_child_nodes(node)) for node in inner)


def _reads(node: ast.AST, loop: ast.stmt | None, counters: frozenset[str]) -> Iterator[tuple[str, Position, bool]]:
    """Each read of a name: the last place that can lead to it, and whether it is inside a `for` over that name."""
    target = node.target if isinstance(node, ast.AugAssign) else None
    read = node if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else target
    if isinstance(read, ast.Name):
        yield read.id, _end(loop or read), read.id in counters
    if isinstance(node, (ast.For, ast.While)):
        loop = loop or node
    if isinstance(node, ast.For):
        counters |= frozenset(assigned_names([node.target]))
    for child in ast.iter_child_nodes(node):
        yield from _reads(child, loop, counters)


class Source:
    """The text of one function, from `def` on."""

    def __init__(self, text: str, filename: str, first_line: int) -> None:
        self.text, self.filename, self.first_line = text, filename, first_line

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Source":
        try:
            lines, first_line = inspect.getsourcelines(function)
        except OSError as error:
            raise ValueError(
                f"cannot read the source of {function.__name__}: define @triton.jit functions in a file"
            ) from error
        text = textwrap.dedent("".join(lines))
        start = re.search(r"^[ \t]*(def\s+\w+)", text, re.MULTILINE)
        if start is None:
            raise ValueError(f"@triton.jit needs a function written with `def`, not {function!r}")
        skipped = text.count("\n", 0, start.start(1))
        return cls(text[start.start(1) :], inspect.unwrap(function).__code__.co_filename, first_line + skipped)

    def parse(self) -> ast.Module:
        """Some releases of Python fail a parse that another interrupts, and only a collection can let one in."""
        if not gc.isenabled():
            return ast.parse(self.text)
        gc.disable()
        try:
            return ast.parse(self.text)
        finally:
            gc.enable()

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        definition = self.parse().body[0]
        assert isinstance(definition, ast.FunctionDef)
        return definition

    @functools.cached_property
    def _uses(self) -> tuple[dict[str, Position], set[str]]:
        last: dict[str, Position] = {}
        outside_their_loops = set()
        for name, position, is_counter in _reads(self.tree, None, frozenset()):
            last[name] = max(position, last.get(name, position))
            if not is_counter:
                outside_their_loops.add(name)
        return last, outside_their_loops

    def may_be_read(self, name: str, statement: ast.stmt, inside_too: bool = False) -> bool:
        """After the statement has run, or with `inside_too`, once it has begun."""
        return self._uses[0].get(name, (0, 0)) >= (_start(statement) if inside_too else _end(statement))

    def outlives_loops(self, counter: str) -> bool:
        return counter in self._uses[1]

    def line_of(self, node: Any) -> int:
        """In its file."""
        return self.first_line + node.lineno - 1

    def place(self, node: ast.AST) -> str:
        return show_place(self.text, node, self.filename, self.first_line)

    def error(self, node: ast.AST, message: str, kind: type[CompilationError] = CompilationError) -> CompilationError:
        return kind(self.text, node, message, self.filename, self.first_line)
