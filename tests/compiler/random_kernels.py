"""Writes random kernels, each with a twin in NumPy that says what it must leave in memory.

Every operation has one exact answer, so results are compared bit for bit, apart from which NaN. Pointers come in pairs
that overlap. Indices have odd lengths, negative and run-time strides, divisions, and sums that wrap.
"""

import importlib.util
import math
import random
from dataclasses import dataclass

import numpy as np
import torch

from . import numpy_oracle

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 31, 32, 33, 40, 64, 67, 128, 257, 300, 531, 1100]
MEMORY, LARGEST_TILE = 8192, 1500
SCALARS = {"one": 1, "two": 2, "back": -1, "few": 5, "some": 19, "many": 70, "huge": 2**31 - 9, "least": -(2**31) + 4}


@dataclass(frozen=True)
class Code:
    """One expression in both languages."""

    kernel: str
    numpy: str
    dtype: str = "int32"
    shape: tuple = ()

    def to(self, dtype):
        return Code(f"({self.kernel}).to(tl.{dtype})", f"cast({self.numpy}, '{dtype}')", dtype, self.shape)


def code(kernel, numpy, *parts, dtype=None, shape=None):
    """Fills both patterns. `numpy` is None where the spelling is the same."""
    shape = np.broadcast_shapes(*(part.shape for part in parts)) if shape is None else shape
    kernel_text = kernel.format(*(part.kernel for part in parts))
    numpy_text = (numpy or kernel).format(*(part.numpy for part in parts))
    return Code(f"({kernel_text})", f"({numpy_text})", dtype or parts[0].dtype, tuple(shape))


def name(text, dtype="int32", shape=()):
    return Code(text, text, dtype, shape)


def number(value):
    return Code(f"tl.cast({value}, tl.int32)", f"np.int32({value})")


def fits(*shapes):
    try:
        return math.prod(np.broadcast_shapes(*shapes)) <= LARGEST_TILE
    except ValueError:
        return False


class RandomKernel:
    grid, prelude = (1,), "import triton\nimport triton.language as tl\n\n@triton.jit\n"

    def __init__(self, seed, statements=14):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.dtypes = ["int32", *self.random.sample(INTEGERS + FLOATS + FLOATS[2:], 2)]
        draw = np.random.default_rng(seed)
        self.memory = [numpy_oracle.cast(self.initial(draw, dtype), dtype) for dtype in self.dtypes]
        # (array, place): two pointers into each array, the same, close or far apart.
        self.places = [(array, MEMORY // 2 + shift) for array in range(3) for shift in (0, self.shift())]
        self.lengths = [self.pick(LENGTHS), self.pick(LENGTHS[:16]), self.pick(LENGTHS[:8])]
        self.lines, self.values, self.pointers, self.counters, self.depth, self.names = [], [], [], [], 0, 0
        self.begin()
        while not self.is_complete(statements):
            self.attempt(self.statement)
        self.outputs = [value for value in self.values if self.is_output(value)] or self.values
        for slot, value in enumerate(self.outputs):
            self.output(f"out{slot}", value)

    def begin(self):
        pass

    def output(self, pointer, value):
        count = math.prod(value.shape)
        flat = code(f"tl.reshape({{}}, ({count},))", "np.ravel({})", value) if value.shape else value
        place = code(f"{pointer} + {{}}", None, self.arange(count) if value.shape else number(0))
        self.emit(code("tl.store({}, {})", "store({}, {}, True)", place, flat, shape=()))

    def is_complete(self, statements):
        return len(self.lines) >= statements

    def is_output(self, value):
        return self.chance(0.7)

    def initial(self, draw, dtype):
        if dtype in INTEGERS:
            return np.where(
                draw.random(MEMORY) < 0.7, draw.integers(-9, 50, MEMORY), draw.integers(-(2**63), 2**63, MEMORY)
            )
        special = draw.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 6e-8, 1e-40, 65000.0], MEMORY)
        return np.where(draw.random(MEMORY) < 0.97, draw.normal(0, 8, MEMORY), special)

    def chance(self, probability):
        return self.random.random() < probability

    def shift(self):
        return self.pick([0, 1, -1, 3, -9, 40, -2000, 2000])

    def attempt(self, add_lines):
        """Keeps the new lines only if the kernel still has one right answer, and says whether it has."""
        lines, values, pointers = len(self.lines), len(self.values), len(self.pointers)
        add_lines()
        try:
            self.expected(outputs=[])
        except numpy_oracle.Undefined:
            del self.lines[lines:], self.values[values:], self.pointers[pointers:]
            return False
        return True

    def emit(self, line):
        indent = "    " * (self.depth + 1)
        self.lines.append((indent + line.kernel, indent + line.numpy))

    def assign(self, value, target=None):
        self.names += 1
        target = target or name(f"x{self.names}", value.dtype, value.shape)
        self.emit(Code(f"{target.kernel} = {value.kernel}", f"{target.numpy} = {value.numpy}"))
        return target

    # Indices and masks

    def shape(self):
        if self.values and self.chance(0.6):
            return self.pick(self.values).shape
        shape = tuple(self.random.sample(self.lengths, self.pick([0, 1, 1, 1, 2, 2, 2, 2, 3])))
        return shape if fits(shape) else shape[:1]

    def arange(self, length):
        return Code(f"tl.arange(0, {length})", f"np.arange({length}, dtype=np.int32)", shape=(length,))

    def along(self, shape, axis):
        key = ", ".join(":" if other == axis else "None" for other in range(len(shape)))
        spread = [length if other == axis else 1 for other, length in enumerate(shape)]
        return code(f"{{}}[{key}]", None, self.arange(shape[axis]), shape=spread)

    def small(self):
        return self.pick([name("one"), name("two"), name("few"), name("some"), number(3), number(16), *self.counters])

    def bent(self, index):
        """An index that is no longer a plain range."""
        moved = code("{} + {}", None, index, self.pick([self.small(), name("back"), number(-6)]))
        divisor = self.pick([name("few"), name("some"), name("many"), number(2), number(24), number(32)])
        loaded = [value for value in self.values if value.dtype in INTEGERS and value.shape == index.shape]
        return self.pick(
            [
                moved,
                code("{} % {}", "remainder({}, {})", moved, divisor),
                code("{} // {}", "quotient({}, {})", moved, divisor),
                code("{0} // {1} * 80 + {0} % {1}", "quotient({0}, {1}) * 80 + remainder({0}, {1})", moved, divisor),
                code("({0} >> 4) * 20 + ({0} & 15)", None, moved),
                code("tl.minimum({}, {})", "np.minimum({}, {})", moved, self.small()),
                code("tl.maximum({}, {})", "np.maximum({}, {})", moved, self.small()),
                code("{} * 9", None, moved).to(self.pick(["int8", "uint8"])).to("int32"),
                code("{} & 1023", None, code("{} + huge", None, moved).to("int64")).to("int32"),
                code("{} & 31", None, self.pick(loaded).to("int32")) if loaded else moved,
            ]
        )

    def offsets(self, shape):
        total, stride = self.pick([number(0), self.small(), number(-700)]), self.pick([1, 1, 1, 1, -1, 2])
        wide = self.pick(["int32", "int32", "int64"])
        axes = list(range(len(shape)))[:: self.pick([-1, -1, -1, 1])]
        for axis in axes:
            index = self.bent(self.along(shape, axis)) if self.chance(0.25) else self.along(shape, axis)
            factor = code("{} * {}", None, number(stride), name(self.pick(["one"] * 6 + ["back", "two"])))
            total = code("{} + {} * {}", None, total.to(wide), index.to(wide), factor.to(wide))
            stride *= shape[axis] + self.pick([0, 0, 3])
        return total

    def condition(self, shape):
        """Of a shape that broadcasts to `shape`."""
        data = [
            value
            for value in self.values
            if fits(value.shape, shape) and np.broadcast_shapes(value.shape, shape) == shape
        ]
        if data and self.chance(0.25):
            return code("{} > 2", None, self.pick(data).to("float32"), dtype="int1")
        if not shape:
            return code("{} < {}", None, self.small(), self.small(), dtype="int1")
        index = self.along(shape, self.random.randrange(len(shape)))
        other = self.along(shape, self.random.randrange(len(shape)))
        bound = self.pick([self.small(), name("many"), other, code("many - {} * 2", None, other)])
        left, right = self.pick(
            [
                (index, bound),
                (index, bound),
                (self.bent(index), bound),
                (code("{} + huge", None, index), number(0)),
                (code("least - {} * 3", None, index), name("least")),
                (code("{} - 3", None, index).to("uint32"), bound.to("uint32")),
            ]
        )
        return code(f"{{}} {self.pick(['<', '<', '<', '<=', '>', '>=', '!='])} {{}}", None, left, right, dtype="int1")

    def mask(self, shape):
        mask = self.condition(shape)
        return code(f"{{}} {self.pick('&&&|^')} {{}}", None, mask, self.condition(shape)) if self.chance(0.4) else mask

    def address(self, shape):
        """Pointers, and the mask to use with them or None."""
        mask = self.mask(shape) if self.chance(0.6) else None
        moving = [pointer for pointer in self.pointers if pointer.shape == shape]
        if moving and self.chance(0.6):
            return self.pick(moving), mask
        slot, offsets = self.random.randrange(6), self.offsets(shape)
        if shape and self.chance(0.1):  # the first lanes wrap round to 4 billion, and are masked off
            offsets = code("{} - 3", None, offsets).to("uint32")
            mask = code("{} < 2000", None, offsets, dtype="int1")
        return code(f"p{slot} + {{}}", None, offsets, dtype=self.dtypes[slot // 2], shape=shape), mask

    # Values

    def load(self, shape):
        pointers, mask = self.address(shape)
        if mask is None:
            return code("tl.load({})", "load({}, True, 0)", pointers)
        return code("tl.load({}, {}, 7)", "load({}, {}, 7)", pointers, mask)

    def converted(self, value, dtype):
        if value.dtype in FLOATS and dtype in INTEGERS:  # out of range, the result is unspecified
            value = code("tl.where(tl.abs({0}) < 100, tl.abs({0}), 1)", "np.where(abs({0}) < 100, abs({0}), 1)", value)
        return value.to(dtype)

    def operand(self, shape, dtype):
        """Of exactly this shape and type."""
        known = [
            value
            for value in self.values
            if fits(value.shape, shape) and np.broadcast_shapes(value.shape, shape) == shape
        ]
        value = self.pick(known[-4:]) if known and self.chance(0.8) else self.load(shape)
        if value.shape != shape:
            value = code(
                f"{{}} + tl.zeros({shape}, tl.{value.dtype})",
                f"{{0}} + np.zeros({shape}, {{0}}.dtype)",
                value,
                shape=shape,
            )
        return self.converted(value, dtype)

    def arithmetic(self, left, right):
        patterns = [("{} + {}", None), ("{} - {}", None), ("{} * {}", None), ("tl.abs({}) - {}", "abs({}) - {}")]
        if left.dtype in FLOATS:
            patterns += [
                ("{} / {}", None),
                ("-{} + {}", None),
                ("tl.floor({}) * {}", "np.floor({}) * {}"),
                ("tl.maximum({}, {}) + 0.0", "np.fmax({}, {}) + 0.0"),
                ("tl.minimum({}, {}, tl.PropagateNan.ALL) + 0.0", "np.minimum({}, {}) + 0.0"),
            ]
        else:
            count = f"({{}} & {np.iinfo(left.dtype).bits - 1})"
            patterns += [
                ("{} ^ {}", None),
                ("~{} | {}", None),
                ("{} << " + count, None),
                ("{} >> " + count, None),
                ("{} // {}", "quotient({}, {})"),
                ("{} % {}", "remainder({}, {})"),
                ("{} // 7 + {} % 10", "quotient({0}, {0}.dtype.type(7)) + remainder({1}, {1}.dtype.type(10))"),
                ("tl.minimum({}, {})", "np.minimum({}, {})"),
            ]
        return code(*self.pick(patterns), left, right).to(left.dtype)

    def small_numbers(self, value, dtype):
        """Whose sums are exact in any order."""
        return code("({} & 7) - 3", None, self.converted(value, "int32")).to(dtype)

    def reduction(self, value):
        axis = self.random.randrange(len(value.shape))
        shape = value.shape[:axis] + value.shape[axis + 1 :]
        if value.dtype in FLOATS:
            kernel, numpy = self.pick([("max", "fmax"), ("min", "fmin"), ("sum", "add")])
            value = self.small_numbers(value, "float32") if kernel == "sum" else value
        else:
            kernel, numpy = self.pick(
                [("max", "maximum"), ("min", "minimum"), ("sum", "add"), ("xor_sum", "bitwise_xor")]
            )
        total = code(f"tl.{kernel}({{}}, {axis}) + 0", f"np.{numpy}.reduce({{}}, {axis}) + 0", value, shape=shape)
        total = total.to(value.dtype)
        if not shape or self.chance(0.3):
            return total
        return code(
            f"tl.expand_dims({{}}, {axis})",
            f"np.expand_dims({{}}, {axis})",
            total,
            shape=np.insert(shape, axis, 1).tolist(),
        )

    def rearranged(self, value):
        rank, length = len(value.shape), math.prod(value.shape)
        axis, order = self.random.randrange(rank), tuple(self.random.sample(range(rank), rank))
        regrouped = self.pick([(length,), value.shape[::-1], (value.shape[0], length // value.shape[0])])
        indices = code(f"({{}} & 1023) % {value.shape[axis]}", None, self.operand(value.shape, "int32"))
        return self.pick(
            [
                code(
                    f"tl.permute({{}}, {order})",
                    f"np.transpose({{}}, {order})",
                    value,
                    shape=[value.shape[a] for a in order],
                ),
                code(f"tl.reshape({{}}, {regrouped})", f"np.reshape({{}}, {regrouped})", value, shape=regrouped),
                code(f"tl.flip({{}}, {axis})", f"np.flip({{}}, {axis})", value),
                code(f"tl.gather({{}}, {{}}, {axis})", f"np.take_along_axis({{}}, {{}}, {axis})", value, indices),
                code(f"tl.cumsum({{}}, {axis})", f"np.cumsum({{}}, {axis})", self.small_numbers(value, "int32")).to(
                    "int32"
                ),
                code("tl.sort({})", "np.sort({})", self.converted(value, "int16")),
            ]
        )

    def product(self, total):
        rows, columns = total.shape
        depth, dtype = self.pick(LENGTHS[:10]), self.pick(["float16", "float32"])
        left, right = (
            self.small_numbers(self.operand(shape, "int32"), dtype) for shape in ((rows, depth), (depth, columns))
        )
        total = self.small_numbers(total, "float32")
        return code(
            self.pick(["tl.dot({}, {}, {})", "{2} + tl.dot({0}, {1})"]),
            "cast({}, 'float32') @ cast({}, 'float32') + {}",
            left,
            right,
            total,
            dtype="float32",
            shape=total.shape,
        )

    def expression(self, shape, dtype):
        """Of exactly this shape and type."""
        left, right = self.operand(shape, dtype), self.operand(shape, dtype)
        if self.chance(0.2):
            return code("tl.where({2}, {0}, {1})", "np.where({2}, {0}, {1})", left, right, self.mask(shape))
        return self.arithmetic(left, right)

    def new_value(self):
        shape, dtype, roll = self.shape(), self.pick(self.dtypes * 3 + INTEGERS + FLOATS), self.random.random()
        if roll < 0.3 or not shape:
            value = self.load(shape)
        elif roll < 0.6:
            value = self.expression(shape, dtype)
        elif roll < 0.65:
            value = self.offsets(shape)
        elif roll < 0.8:
            value = self.reduction(self.operand(shape, dtype))
        elif roll < 0.85 and len(shape) == 2:
            value = self.product(self.operand(shape, dtype))
        else:
            value = self.rearranged(self.operand(shape, dtype))
        self.values.append(self.assign(value))

    # Statements

    def write(self):
        shape = self.shape()
        pointers, mask = self.address(shape)
        value = self.pick([self.operand, self.expression])(shape, pointers.dtype)
        call = "atomic_add" if pointers.dtype == "int32" and self.chance(0.15) else "store"
        parts = (pointers, value, mask or Code("None", "True"))
        self.emit(code(f"tl.{call}({{}}, {{}}, {{}})", f"{call}({{}}, {{}}, {{}})", *parts))

    def update(self):
        target = self.pick(self.values + self.pointers * 2)
        if target in self.pointers:
            self.assign(code("{} + {}", None, target, self.small()), target)
        elif target.dtype == "int32" and self.chance(0.4):
            self.assign(code(f"{{}} {self.pick('+-')} {{}}", None, target, self.small()), target)
        elif self.chance(0.2):
            parts = (self.operand(target.shape, target.dtype), target, self.mask(target.shape))
            self.assign(code("tl.where({2}, {0}, {1})", "np.where({2}, {0}, {1})", *parts), target)
        elif target.shape and self.chance(0.25):
            value = self.product(target) if len(target.shape) == 2 and self.chance(0.5) else self.rearranged(target)
            self.assign(self.converted(value if value.shape == target.shape else target, target.dtype), target)
        else:
            self.assign(self.arithmetic(target, self.operand(target.shape, target.dtype)), target)

    def block(self, header, *first_lines, counter=None):
        self.emit(header)
        self.depth += 1
        scope = (list(self.values), list(self.pointers), list(self.counters))
        self.counters += [counter] if counter else []
        for line in first_lines:
            self.emit(line)
        self.update()
        for _ in range(self.random.randrange(4)):
            self.statement()
        self.values, self.pointers, self.counters = scope
        self.depth -= 1

    def control(self):
        self.names += 1
        counter, kind = f"i{self.names}", self.pick(["for", "for", "while", "if"])
        if kind == "for":
            bounds = self.pick(["3", "0, few, 2", "few, 0, -2", "two, one", "few, two, back", "-1, 40, some"])
            header = Code(f"for {counter} in range({bounds}):", f"for {counter} in map(np.int32, range({bounds})):")
            self.block(header, counter=name(counter))
        elif kind == "while":
            self.assign(number(0), name(counter))
            self.block(name(f"while {counter} < two:"), name(f"{counter} = {counter} + 1"), counter=name(counter))
        else:
            condition = self.condition(())
            self.block(Code(f"if {condition.kernel}:", f"if {condition.numpy}:"))
            if self.chance(0.5):
                self.block(name("else:"))

    def statement(self):
        roll = self.random.random()
        if roll < 0.45 or not self.values:
            self.new_value()
        elif roll < 0.7:
            self.write()
        elif roll < 0.77:
            self.pointers.append(self.assign(self.address(self.shape())[0]))
        elif roll < 0.88 and self.depth < 2:
            self.control()
        else:
            self.update()

    # Running

    def text(self, language, outputs):
        parameters = [f"p{slot}" for slot in range(6)] + list(SCALARS) + [f"out{slot}" for slot in range(len(outputs))]
        return f"def kernel({', '.join(parameters)}):\n" + "\n".join(line[language] for line in self.lines) + "\n"

    def fresh_arrays(self, outputs):
        blank = [
            np.zeros(math.prod(value.shape + self.grid), numpy_oracle.NUMPY_TYPES[value.dtype]) for value in outputs
        ]
        return [array.copy() for array in self.memory] + blank

    def expected(self, outputs):
        arrays, scope = self.fresh_arrays(outputs), dict(vars(numpy_oracle))
        exec(self.text(1, outputs), scope)
        pointers = [numpy_oracle.Pointer(arrays[array], place) for array, place in self.places]
        with np.errstate(all="ignore"):
            self.run(
                scope, *pointers, *map(np.int32, SCALARS.values()), *(numpy_oracle.Pointer(a, 0) for a in arrays[3:])
            )
        return arrays

    def run(self, scope, *arguments):
        scope["kernel"](*arguments)

    def load_kernel(self, folder):
        path = folder / "random_kernel.py"
        path.write_text(self.prelude + self.text(0, self.outputs))
        specification = importlib.util.spec_from_file_location("random_kernel", path)
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        return module.kernel

    def check(self, kernel, device="cpu", **options):
        dtypes = self.dtypes + [value.dtype for value in self.outputs]
        arrays = self.fresh_arrays(self.outputs)
        tensors = [
            torch.from_numpy(a).to(getattr(torch, dtype)).to(device) for a, dtype in zip(arrays, dtypes, strict=True)
        ]
        kernel[self.grid](
            *(tensors[array][place:] for array, place in self.places), *SCALARS.values(), *tensors[3:], **options
        )
        names = [f"memory {array}" for array in range(3)] + [value.kernel for value in self.outputs]
        for label, tensor, want in zip(names, tensors, self.expected(self.outputs), strict=True):
            got = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
            np.testing.assert_array_equal(got, want, err_msg=f"{label} differs, with {options}, in\n{kernel.src}")
