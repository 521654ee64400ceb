"""Lists the names, parameters and launch options of a release of Triton that lowland lacks.

    lowland run tools/compare_triton.py FOLDER

FOLDER is the `triton` folder of an unpacked wheel, upstream's or Triton-Ascend's. Its source is read, never run.
"""

import argparse
import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowland.jit.options import option_names

# Those that programs import. The rest is Triton's own compiler and tools.
MODULES = """triton triton.testing triton.runtime triton.runtime.errors triton.compiler.errors triton.language
    triton.language.math triton.language.random triton.language.target_info triton.language.extra.libdevice
    triton.language.extra.cuda triton.language.extra.cuda.libdevice triton.language.extra.cann.libdevice
    triton.language.extra.cann.extension triton.extension.buffer.language triton.tools.mxfp triton.tools.ragged_tma
    triton.tools.tensor_descriptor triton.profiler""".split()
OPTIONS = {"nvidia": "CUDAOptions", "amd": "HIPOptions", "ascend": "NPUOptions"}


def source_of(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split(".")[1:])
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def definitions(file: Path) -> dict[str, ast.AST | None]:
    """A package's public names are those that it imports from its own modules."""
    found: dict[str, ast.AST | None] = {}
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            found[node.name] = node
        elif isinstance(node, ast.ImportFrom) and node.level and file.name == "__init__.py":
            inner = source_of(file.parents[node.level - 1], f".{node.module}") if node.module else None
            there = definitions(inner) if inner else {}
            found |= {each.asname or each.name: there.get(each.name) for each in node.names if each.name != "*"}
    return {name: node for name, node in found.items() if not name.startswith("_")}


def parameter_gaps(theirs: ast.FunctionDef, ours: Any) -> Iterator[str]:
    parameters = inspect.signature(getattr(ours, "fn", ours)).parameters
    kinds = {each.kind for each in parameters.values()}
    positional = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    # Nobody passes these by name.
    is_named = re.compile(r"(?!self$|arg\d|_semantic|_builder|_generator)").match
    if inspect.Parameter.VAR_POSITIONAL not in kinds and "self" not in (each.arg for each in theirs.args.args):
        for place, each in enumerate(theirs.args.args):
            if is_named(each.arg) and each.arg in positional and positional.index(each.arg) != place:
                yield f"takes `{each.arg}` in place {positional.index(each.arg)}, not {place}"
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        for each in theirs.args.args + theirs.args.kwonlyargs:
            if is_named(each.arg) and each.arg not in parameters:
                yield f"has no parameter `{each.arg}`"


def gaps(owner: Any, theirs: dict[str, ast.AST | None]) -> Iterator[str]:
    for name, node in theirs.items():
        if not hasattr(owner, name) and name not in getattr(owner, "__annotations__", ()):
            yield f"{name} is missing"
        elif isinstance(node, ast.FunctionDef) and callable(member := getattr(owner, name, None)):
            yield from (f"{name} {gap}" for gap in parameter_gaps(node, member))
        elif isinstance(node, ast.ClassDef) and name != "tensor":  # whose methods are the functions
            methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
            public = {each.name: each for each in methods if each.name == "__init__" or each.name[0] != "_"}
            yield from (f"{name}.{gap}" for gap in gaps(getattr(owner, name), dict(public)))


def option_gaps(root: Path) -> Iterator[str]:
    for backend, name in OPTIONS.items():
        if (file := source_of(root, f"triton.backends.{backend}.compiler")) and (node := definitions(file).get(name)):
            fields = [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]  # type: ignore[attr-defined]
            yield from (f"{name}: no launch option `{each}`" for each in fields if each not in option_names())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for module in MODULES:
        if file := source_of(root, module):
            for gap in gaps(importlib.import_module(module), definitions(file)):
                print(f"{module}: {gap}")
    for gap in option_gaps(root):
        print(gap)


if __name__ == "__main__":
    main()
