"""Reads from a kernel's source which constants cut which of its size arguments into blocks."""

import ast
from collections.abc import Collection
from dataclasses import dataclass

_LOOPS = ("range", "static_range", "parallel")
_PROGRAM_ID, _LOOP_COUNTER = "<program id>", "<loop counter>"


@dataclass
class Axis:
    size: str  # the argument that holds its length
    split: str | None = None  # the constant that says how much of it a program covers
    tile: str | None = None  # the constant that says how much a turn of a loop covers


def _callee(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


class BlockUses(ast.NodeVisitor):
    """One walk in source order, tracking which parameters each variable is computed from."""

    def __init__(self, kernel: ast.AST) -> None:
        self.lengths: set[str] = set()  # in the length of an arange
        self.strides: set[str] = set()  # in a loop's step, or multiplying its counter
        self.splits: dict[str, int | None] = {}  # multiplying a program id, and that id's grid axis if it is plain
        self.comparisons: list[tuple[set[str], set[str]]] = []  # what an index and its limit are computed from
        self._sources: dict[str, set[str]] = {}
        self._grid_axes: dict[str, int | None] = {}
        self.visit(kernel)

    def _sources_of(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return self._sources.get(node.id, {node.id})
        if _callee(node) in ("program_id", "load"):
            return {_PROGRAM_ID} if _callee(node) == "program_id" else set()
        return set().union(*map(self._sources_of, ast.iter_child_nodes(node)))

    def _grid_axis_of(self, node: ast.AST) -> int | None:
        match node:
            case ast.Name(id=name):
                return self._grid_axes.get(name)
            case ast.Call(func=ast.Attribute(value=value, attr="to")):
                return self._grid_axis_of(value)
            case (
                ast.Call(args=[ast.Constant(value=int(axis))])
                | ast.Call(keywords=[ast.keyword(value=ast.Constant(value=int(axis)))])
            ) if _callee(node) == "program_id":
                return axis
        return None

    def _bind(self, target: ast.AST, value: ast.AST) -> None:
        if isinstance(target, ast.Name):
            self._sources[target.id], self._grid_axes[target.id] = self._sources_of(value), self._grid_axis_of(value)
        elif isinstance(target, ast.Tuple):
            values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            for part, its_value in zip(target.elts, values, strict=False):
                self._bind(part, its_value)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            self._bind(target, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit_Assign(ast.Assign([node.target], node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit_Assign(ast.Assign([node.target], ast.BinOp(node.target, node.op, node.value)))

    def visit_For(self, node: ast.For) -> None:
        self.visit(node.iter)
        if isinstance(node.iter, ast.Call) and _callee(node.iter) in _LOOPS and isinstance(node.target, ast.Name):
            bounds = node.iter.args
            self.strides.update(*map(self._sources_of, bounds[2:3]))
            start = self._sources_of(bounds[0]) - {_PROGRAM_ID} if bounds[1:] else set()
            self._sources[node.target.id], self._grid_axes[node.target.id] = start | {_LOOP_COUNTER}, None
        for statement in node.body:
            self.visit(statement)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        if _callee(node) == "arange":
            self.lengths.update(*map(self._sources_of, [*node.args, *node.keywords]))

    def visit_BinOp(self, node: ast.BinOp) -> None:
        self.generic_visit(node)
        pairs = ((node.left, node.right), (node.right, node.left)) if isinstance(node.op, ast.Mult) else ()
        for counter, factor in pairs:
            if _LOOP_COUNTER in self._sources_of(counter):
                self.strides |= self._sources_of(factor)
            elif _PROGRAM_ID in self._sources_of(counter):
                for name in self._sources_of(factor):
                    self.splits.setdefault(name, self._grid_axis_of(counter))

    def visit_Compare(self, node: ast.Compare) -> None:
        self.generic_visit(node)
        left, right = self._sources_of(node.left), self._sources_of(node.comparators[0])
        self.comparisons += [(left, right), (right, left)]

    def axes(self, sizes: Collection[str], constants: Collection[str]) -> list[Axis]:
        """An axis for each of `sizes`, holding those of `constants` whose index is compared with it."""
        axes = {size: Axis(size) for size in sizes}
        # An index made of few constants says more about each than one that mixes several axes.
        for index, limit in sorted(self.comparisons, key=lambda pair: len(pair[0] & set(constants))):
            placed = {name for axis in axes.values() for name in (axis.split, axis.tile)}
            compared = [axis for size, axis in axes.items() if size in limit]
            for name in sorted(index & set(constants) - placed) if len(compared) == 1 else ():
                if name in self.lengths and name in self.strides:
                    compared[0].tile = compared[0].tile or name
                elif name in self.splits:
                    compared[0].split = compared[0].split or name
        return list(axes.values())
