"""One instruction as its meaning sees it. Each suffix must be taken, so that none is ever ignored."""

from collections.abc import Callable, Collection

from lowland.language.dtypes import dtype
from lowland.language.ptx.registers import Registers
from lowland.language.ptx.syntax import Instruction, Unsupported
from lowland.language.values import tensor


class Step:
    def __init__(self, instruction: Instruction, registers: Registers) -> None:
        self.instruction, self.registers = instruction, registers
        self.name, self.suffixes = instruction.name, list(instruction.suffixes)

    def refusal(self, cause: str) -> Unsupported:
        return Unsupported(f"`{str(self.instruction)[:80]}` {cause}")

    def take(self, *choices: str) -> str:
        """The first of these suffixes that it has, or ""."""
        found = next((suffix for suffix in self.suffixes if suffix in choices), "")
        if found:
            self.suffixes.remove(found)
        return found

    def need(self, choices: Collection[str]) -> str:
        if found := self.take(*choices):
            return found
        raise self.refusal(f"needs one of .{', .'.join(choices)}")

    def sources(self, *kinds: dtype) -> list[tensor]:
        operands = self.instruction.operands
        if len(operands) != len(kinds) + 1:
            raise self.refusal(f"takes {len(kinds) + 1} operands, but has {len(operands)}")
        return [self.registers.read(operand, kind) for operand, kind in zip(operands[1:], kinds, strict=True)]


Meaning = Callable[[Step], tensor]
