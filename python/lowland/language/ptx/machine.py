"""Runs statements on registers, which builds their operations."""

from collections.abc import Sequence

from lowland.language.debugging import check_at_run_time
from lowland.language.dtypes import int1
from lowland.language.ptx import choices, conversions, floats, integers
from lowland.language.ptx.registers import FLOATS, PAIRS, Cell, Registers
from lowland.language.ptx.step import Meaning, Step
from lowland.language.ptx.syntax import Declaration, Instruction, Statement, Unsupported

_MEANINGS: dict[str, Meaning] = floats.MEANINGS | integers.MEANINGS | choices.MEANINGS | {"cvt": conversions.convert}


def check_names(statements: Sequence[Statement]) -> None:
    for each in statements:
        if isinstance(each, Instruction) and each.name not in _MEANINGS and str(each) != "trap":
            raise Unsupported(f"`{str(each)[:80]}` is not among PTX's arithmetic, conversion and bit instructions")


def _execute(instruction: Instruction, registers: Registers) -> None:
    guard = registers.read(instruction.guard, int1) if instruction.guard else None
    if instruction.name == "trap":
        check_at_run_time(False if guard is None else ~guard, "inline assembly reached `trap`")
        return
    step = Step(instruction, registers)
    on_floats = step.name in floats.MEANINGS and any(each in FLOATS or each in PAIRS for each in step.suffixes)
    result = (floats.MEANINGS if on_floats else _MEANINGS)[step.name](step)
    if step.suffixes:
        raise step.refusal(f"is not built with .{step.suffixes[0][:40]}")
    registers.write(instruction.operands[0], result, guard)


def run(statements: Sequence[Statement], arguments: Sequence[Cell]) -> None:
    registers = Registers(arguments)
    for statement in statements:
        if isinstance(statement, Instruction):
            _execute(statement, registers)
        elif isinstance(statement, Declaration):
            registers.declare(statement)
        elif statement == "{":
            registers.open_scope()
        else:
            registers.close_scope()
