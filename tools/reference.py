"""Writes the manual's tables that come from the code: lowland run -m tools.reference [--check]"""

import argparse
import importlib
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lowland.activation import COMPAT_FOLDER
from lowland.variables import VARIABLES

_FOLDER = Path(__file__).parents[1] / "docs/reference"
_NOTICE = "<!-- Written by tools/reference.py. Change the code, not this page. -->"
_CHANGES_PYTORCH = "torch_npu.contrib.transfer_to_npu"  # so it is not imported


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (heads, *rows))
    return "\n".join([next(lines), "|---" * len(heads) + "|", *lines])


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _parameters(function: Any) -> str:
    signature = inspect.signature(function)
    kept = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD
    ]
    return str(inspect.Signature(kept))


def _operators() -> str:
    importlib.import_module("torch_npu")
    from lowland.ops.declaration import NAMESPACES

    rows = (
        [f"`{name}`", f"`{_parameters(each.function)}`", _as_code(each.written), _as_code(each.unbuilt)]
        for name, each in sorted(NAMESPACES["npu"].items())
    )
    return f"""# Every operator

These are all the operators of `torch_npu` that lowland has. [Another page](operators.md) says what they compute. An
argument under "Refused" is one that Ascend has and lowland does not: giving it a value raises `NotImplementedError`.

{_table(["Operator", "Parameters", "Writes to", "Refused"], rows)}
"""


def _link(page: str) -> str:
    title = (_FOLDER / page.partition("#")[0]).read_text().partition("\n")[0].removeprefix("# ")
    return f"[{title}]({page})"


def _settings() -> str:
    rows = ([_as_code(each.names.split()), each.choose, each.page and _link(each.page)] for each in VARIABLES)
    return f"""# Settings

lowland needs no settings. These environment variables change what it does. A switch takes 1 or 0, `true` or `false`,
`on` or `off`, in any case. An unknown value raises an error that names the variable.

{_table(["Variable", "Chooses", "Details"], rows)}
"""


def _public_modules() -> Iterator[str]:
    for path in Path(COMPAT_FOLDER).rglob("*.py"):
        parts = [part for part in path.relative_to(COMPAT_FOLDER).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            yield ".".join(parts)


def _is_offered(name: str, member: Any) -> bool:
    """`import *` also brings what the source module imported for itself."""
    is_pythons = (getattr(member, "__module__", None) or "").partition(".")[0] in sys.stdlib_module_names
    is_borrowed = is_pythons and getattr(member, "__name__", None) == name
    return not (name.startswith("_") or isinstance(member, types.ModuleType) or is_borrowed)


def _public_names(name: str) -> list[str]:
    from lowland.ops.declaration import NAMESPACES

    members = {} if name == _CHANGES_PYTORCH else vars(importlib.import_module(name))
    operators = NAMESPACES["npu"] if name == "torch_npu" else {}
    return sorted(key for key, member in members.items() if key not in operators and _is_offered(key, member))


def _names() -> str:
    importlib.import_module("torch_npu")
    rows = []
    first_with: dict[str, str] = {}
    for module in sorted([*_public_modules(), "torch_npu.npu"]):
        names = _as_code(_public_names(module))
        same = first_with.setdefault(names, module)
        if names:
            rows.append([f"`{module}`", names if same == module else f"as `{same}`"])
    return f"""# Every name

These are the public modules that `lowland run` provides, and the names in each. `torch_npu.npu` is also `torch.npu`.
The operators have [their own list](operator-list.md). A few names, such as Gluon's, can be imported but not used, and
raise an error that says so.

{_table(["Module", "Names"], rows)}
"""


def main() -> int:
    parser = argparse.ArgumentParser("lowland run -m tools.reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    only_checks = parser.parse_args().check
    for name, write in {"operator-list.md": _operators, "names.md": _names, "settings.md": _settings}.items():
        path, text = _FOLDER / name, f"{_NOTICE}\n{write()}"
        if not only_checks:
            path.write_text(text)
        elif path.read_text() != text:
            print(f"{path} is out of date: run `{parser.prog}`", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
