"""Reads PTX text into declarations, instructions and the braces of scopes."""

import re
import struct
from typing import NamedTuple

MOST_CHARACTERS = 1 << 20

_NAME = r"[A-Za-z_%][\w$]*"
_TOKEN = re.compile(
    rf"""(?P<gap>\s+|//[^\n]*|/\*.*?\*/)
    |(?P<argument>\$\d{{1,6}}\b|\$\{{\d{{1,6}}\}})
    |(?P<number>(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+|\d[\w.]*|\.\d+)
    |(?P<word>\.?{_NAME}(?:\.\w+)*)
    |(?P<mark>[-{{}},;@!<>|])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Unsupported(NotImplementedError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"this inline assembly is not supported: {cause}")


class Register(NamedTuple):
    name: str
    is_negated: bool = False  # !p


class FloatBits(NamedTuple):
    """0f3F800000 or 0d3FF0000000000000."""

    bits: int
    width: int

    @property
    def value(self) -> float:
        return struct.unpack(">f" if self.width == 32 else ">d", self.bits.to_bytes(self.width // 8))[0]


Scalar = Register | FloatBits | int | float
Operand = Scalar | list[Scalar]


class Instruction(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None

    def __str__(self) -> str:
        return ".".join((self.name, *self.suffixes))


class Declaration(NamedTuple):
    type: str
    name: str
    copies: int | None  # r<3> declares r0, r1 and r2


Statement = Instruction | Declaration | str  # the strings are "{" and "}"


def _number(text: str) -> Scalar:
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        return FloatBits(int(text[2:], 16), 4 * (len(text) - 2))
    whole = re.fullmatch(r"(?:0[xX]([\da-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([1-9]\d{0,19}))U?", text)
    if whole and whole.lastindex:
        value = int(whole[whole.lastindex], (16, 2, 8, 10)[whole.lastindex - 1])
        if value < 1 << 64:
            return value
    elif re.fullmatch(r"(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+", text):
        return float(text)
    raise Unsupported(f"`{text[:40]}` is not a number of 64 bits")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.end = text, 0
        self.kind = self.token = ""
        self.advance()

    def advance(self) -> str:
        taken, self.kind = self.token, "gap"
        while self.kind == "gap":
            found = _TOKEN.match(self.text, self.end)
            if found:
                self.kind, self.token, self.end = found.lastgroup or "", found[0], found.end()
            else:
                self.kind, self.token = "other", self.text[self.end : self.end + 1]
        return taken

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, holds: bool, wanted: str) -> str:
        if not holds:
            line = self.text.count("\n", 0, self.end) + 1
            found = f"`{self.token[:40]}`" if self.token else "its end"
            raise Unsupported(f"expected {wanted} on its line {line}, but found {found}")
        return self.advance()

    def name(self, wanted: str) -> str:
        return self.expect(self.kind == "word" and not self.token.startswith("."), wanted)

    def register(self) -> Register:
        is_negated = self.accept("!")
        if self.kind == "argument":
            return Register(f"${int(self.advance().strip('${}'))}", is_negated)
        return Register(self.name("a register or a number"), is_negated)

    def scalar(self) -> Scalar:
        if self.accept("-"):
            value = _number(self.expect(self.kind == "number", "a number"))
            if isinstance(value, (int, float)):
                return -value
            assert isinstance(value, FloatBits)
            return value._replace(bits=value.bits ^ 1 << (value.width - 1))
        return _number(self.advance()) if self.kind == "number" else self.register()

    def operand(self) -> Operand:
        if not self.accept("{"):
            return self.scalar()
        parts = [self.scalar()]
        while self.accept(","):
            parts.append(self.scalar())
        self.expect(self.token == "}", "`}`")
        return parts

    def declarations(self) -> list[Declaration]:
        kind = self.advance().removeprefix(".reg")
        kind = kind or self.expect(self.kind == "word" and self.token.startswith("."), "a type")
        found: list[Declaration] = []
        while not found or self.accept(","):
            name, copies = self.name("a register's name"), None
            if self.accept("<"):
                copies = int(
                    self.expect(self.token.isascii() and self.token.isdigit() and len(self.token) < 9, "a count")
                )
                self.expect(self.token == ">", "`>`")
            found.append(Declaration(kind[1:], name, copies))
        return found

    def instruction(self) -> Instruction:
        guard = self.register() if self.accept("@") else None
        name, *suffixes = self.name("an instruction").split(".")
        operands = [] if self.token in (";", "") else [self.operand()]
        while self.accept(","):
            operands.append(self.operand())
        return Instruction(name, tuple(suffixes), tuple(operands), guard)

    def statements(self) -> list[Statement]:
        found: list[Statement] = []
        depth = 0
        while self.token:
            if self.token == "{" or (self.token == "}" and depth):
                depth += 1 if self.token == "{" else -1
                found.append(self.advance())
            elif not self.accept(";"):
                is_declaration = self.token.split(".")[:2] == ["", "reg"]
                found += self.declarations() if is_declaration else [self.instruction()]
                if self.token not in ("", "}"):
                    self.expect(self.token == ";", "`;`")
        self.expect(not depth, "`}`")
        return found


def parse(text: str) -> list[Statement]:
    if len(text) > MOST_CHARACTERS:
        raise Unsupported(f"it has over {MOST_CHARACTERS:,} characters")
    return _Parser(text).statements()
