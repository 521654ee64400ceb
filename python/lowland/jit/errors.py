"""What compiling and launching raise."""

import ast
from typing import Any

_CONTEXT_LINES = 6


class TritonError(Exception):
    pass


class CompilationError(TritonError):
    """A mistake in a kernel, or something in it that is not built. `node` is counted from the start of `src`."""

    def __init__(
        self, src: str | None, node: Any, error_message: str | None = None, filename: str = "", first_line: int = 1
    ) -> None:
        super().__init__(src, node, error_message, filename, first_line)
        self.src, self.node, self.error_message = src, node, error_message
        self.filename = filename
        self.lineno = first_line + getattr(node, "lineno", 1) - 1
        self.message = "\n".join(filter(None, [show_place(src, node, filename, first_line), error_message]))

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.message!r})"


class CompileTimeAssertionFailure(CompilationError):
    """A tl.static_assert failed."""


class UnsupportedLanguageConstruct(CompilationError):
    """Valid Python or Triton that is not built."""


class KernelAssertionError(TritonError, RuntimeError, AssertionError):
    """A tl.device_assert failed while the kernel ran."""


class KernelFaultError(TritonError, RuntimeError):
    """A kernel used an address that has no memory. Its other programs may or may not have run."""


class MLIRCompilationError(TritonError):
    """What Ascend's compiler raises when a kernel does not fit the chip."""

    def __init__(self, stage_name: str, message: str | None = None) -> None:
        super().__init__(stage_name, message)
        self.stage_name, self.message = stage_name, f"[{stage_name}] {message}"

    def __str__(self) -> str:
        return self.message


class OutOfResources(TritonError):
    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(required, limit, name)
        self.required, self.limit, self.name = required, limit, name

    def __str__(self) -> str:
        return f"out of resource: {self.name}: the kernel needs {self.required} of {self.limit}; use smaller blocks"


class PTXASError(TritonError):
    """Tuners pass over a configuration that raises it."""


class AutotunerError(TritonError, ValueError):
    """Pruning left no configuration."""


class InterpreterError(TritonError):
    """Never raised here; libraries catch it."""


def show_place(src: str | None, node: ast.AST | None, filename: str, first_line: int) -> str:
    """The file and line, then the source up to the node, then a caret under it."""
    if src is None or not isinstance(node, (ast.expr, ast.stmt)):
        return ""
    lines = src.split("\n")[: node.lineno][-_CONTEXT_LINES:]
    before = lines[-1].encode()[: node.col_offset].decode(errors="ignore")
    caret = "".join(character if character == "\t" else " " for character in before) + "^"
    header = (
        f'File "{filename}", line {first_line + node.lineno - 1} (in its function, at {node.lineno}:{node.col_offset}:)'
    )
    return "\n".join([header, *lines, caret])
