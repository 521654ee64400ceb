"""Inline PTX. Its instructions become the language's own operations, so it runs on every device."""

from lowland.language.ptx.operands import inline_asm_elementwise

__all__ = ["inline_asm_elementwise"]
