"""Random kernels of the shapes that the passes for speed look for, most with a grid of several programs."""

import math

import numpy as np

from . import numpy_oracle
from .random_kernels import Code, RandomKernel, code, name, number


def check_rewrite(kind, seeds, folder, monkeypatch, wrapped=lambda kernel: kernel):
    """Every kernel must be right, and a third of them must have been changed by the pass that they are drawn for."""
    changed = 0
    for seed in seeds:
        program, stages = kind(seed), folder / str(seed)
        stages.mkdir()
        monkeypatch.setenv("LOWLAND_DUMP", str(stages))
        program.check(wrapped(program.load_kernel(stages)))
        files = sorted(stages.glob("*.[0-9][0-9]-*"))
        position = next(index for index, file in enumerate(files) if file.name.endswith(kind.rewrite))
        changed += files[position].read_text() != files[position - 1].read_text()
    assert 3 * changed >= len(seeds)


class Grid(RandomKernel):
    """A line is kept only if no program then touches what another writes."""

    def run(self, scope, *arguments):
        touches = {}

        def watched(access, writes):
            def call(pointer, *rest):
                mask, size = rest[writes], len(pointer.array)
                readers, writers = touches.setdefault(id(pointer.array), np.full((2, size), -1))
                places, me = pointer.live_places(mask)[1], scope["pid"]
                if any(
                    ((seen[places] != -1) & (seen[places] != me)).any() for seen in (writers, readers)[: 1 + writes]
                ):
                    raise numpy_oracle.Undefined
                readers[places] = np.where((readers[places] == -1) | (readers[places] == me), me, -2)
                writers[places] = me if writes else writers[places]
                return access(pointer, *rest)

            return call

        scope |= {access: watched(scope[access], access != "load") for access in ("load", "store", "atomic_add")}
        for scope["pid"] in map(np.int32, range(math.prod(self.grid))):
            scope["kernel"](*arguments)

    def both(self, line):
        self.emit(Code(line, line))

    def product(self, total):
        return total


class SmallPrograms(Grid):
    rewrite = "merge-programs"

    def begin(self):
        self.grid, self.lengths = (self.pick([3, 19, 33, 131]),), self.pick([[2, 1, 4], [8, 1, 1], [3, 2, 1]])
        self.emit(Code("pid = tl.program_id(0)", "pass"))
        self.both("few = few + pid % 3 - 2")
        self.both("some = some - pid % 23")
        for slot in range(6):
            self.both(f"p{slot} = p{slot} + pid * {self.pick([0, 27, 27, 27]) if slot % 2 else 27}")

    def is_complete(self, statements):
        return len(self.lines) >= statements + 9

    def output(self, pointer, value):
        super().output(f"{pointer} + pid * {math.prod(value.shape)}", value)

    def control(self):
        self.names += 1
        condition = self.pick([self.condition(()), code("few < {}", None, self.small())])
        header = Code(f"if {condition.kernel}:", f"if {condition.numpy}:")
        if self.chance(0.25) and not self.counters:
            self.emit(header)
            self.both("    return")
        elif self.chance(0.25):
            counter = f"i{self.names}"
            loop = Code(f"for {counter} in range(3):", f"for {counter} in map(np.int32, range(3)):")
            self.block(loop, counter=name(counter))
        else:
            self.block(header)
            if self.chance(0.5):
                self.block(name("else:"))


class Rows(Grid):
    """Tiles whose last axis is of one length, and stays as it is."""

    def shape(self):
        return self.pick([(self.width,), (self.height, self.width)])

    def rearranged(self, value):
        sums = self.small_numbers(value, "int32")
        return code("tl.cumsum({}, 0)", "np.cumsum({}, 0)", sums).to("int32") if self.chance(0.5) else value

    def output(self, pointer, value):
        rows = self.along(value.shape, 0) if len(value.shape) == 2 else number(0)
        place = code(f"{pointer} + {{}} * {value.shape[-1] * math.prod(self.grid)}", None, rows)
        place = code("{} + {}", None, place, self.columns(value.shape))
        self.emit(code("tl.store({}, {}, {})", "store({}, {}, {})", place, value, self.live(value.shape), shape=()))

    def is_output(self, value):
        return value.shape[-1:] == (self.width,)

    def statement(self):
        if not self.values:
            self.values.append(self.assign(self.load(self.shape())))
        else:
            super().statement()

    def address(self, shape):
        slot = self.random.randrange(6)
        start = code(f"p{slot} + {{}} * {self.pitch}", None, self.pick([number(0), name("back"), *self.counters[-1:]]))
        if len(shape) == 2:
            start = code(f"{{}} + {{}} * {self.pitch}", None, start, self.along(shape, 0))
        if shape[-1:] != (self.width,):
            return code("{} + {}", None, name(f"p{slot}"), self.offsets(shape), dtype=self.dtypes[slot // 2]), None
        return code("{} + {}", None, start, self.columns(shape), dtype=self.dtypes[slot // 2]), self.live(shape)


class Strips(Rows):
    rewrite, pitch = "widen-strips", 200

    def begin(self):
        self.width, self.height, axis = self.pick([2, 8, 16, 24]), self.pick([2, 8, 5]), self.pick([0, 0, 1])
        self.grid = (1,) * axis + (self.pick([1, 3, 7, 8]),)
        self.places = [(array, 1000 + self.pitch * self.pick([0, 1, 4])) for array, _ in self.places]
        self.emit(Code(f"pid = tl.program_id({axis})", "pass"))

    def columns(self, shape):
        spelling = self.pick(["(pid * {0} + {{}})", "{{}} + {0} * pid", "({{}} + (pid + 1) * {0} - {0})"])
        return code(spelling.format(self.width), None, self.along(shape, len(shape) - 1))

    def live(self, shape):
        return code("{} < {}", None, self.columns(shape), self.pick([name("many"), number(150)]), dtype="int1")

    def offsets(self, shape):
        return code("{} + {}", None, self.columns(shape), self.small()) if shape else self.small()

    def mask(self, shape):
        if shape and self.chance(0.95):
            return self.live(shape)
        return self.condition(shape)

    def reduction(self, value):
        result = super().reduction(value)
        return result if result.shape == (self.width,) or self.chance(0.05) else value

    def write(self):
        pointers, mask = self.address(self.shape())
        value = self.expression(pointers.shape, pointers.dtype)
        self.emit(code("tl.store({}, {}, {})", "store({}, {}, {})", pointers, value, mask))

    def control(self):
        self.names += 1
        counter, bounds = f"i{self.names}", self.pick(["3", "few", "some, 0, -4"])
        loop = Code(f"for {counter} in range({bounds}):", f"for {counter} in map(np.int32, range({bounds})):")
        self.block(loop, counter=name(counter))


class ConstantRows(Rows):
    """Blocks that are longer than their rows."""

    rewrite, pitch = "trim-masked-lanes", 300

    def begin(self):
        self.width, self.height, self.length = self.pick([128, 256]), self.pick([2, 3]), self.draw_length()

    def draw_length(self):
        return number(self.pick([1, 5, 16, 33, 64]))

    def columns(self, shape):
        return self.along(shape, len(shape) - 1)

    def live(self, shape):
        return code("{} < {}", None, self.columns(shape), self.length, dtype="int1")

    def mask(self, shape):
        return self.live(shape) if shape[-1:] == (self.width,) and self.chance(0.9) else self.condition(shape)

    def new_value(self):
        super().new_value()
        total = self.assign(self.reduction(self.operand((self.width,), self.pick(self.dtypes))))
        self.values.append(self.assign(self.arithmetic(self.operand(self.shape(), total.dtype), total)))


class VariableRows(ConstantRows):
    rewrite = "limit-masked-lanes"

    def draw_length(self):
        return name(self.pick(["few", "some", "many", "many", "back", "huge"]))


class ReadingLoops(RandomKernel):
    rewrite = "load-trips-ahead"

    def begin(self):
        self.lengths = [self.pick([16, 64, 67]), self.pick([2, 4, 5]), 1]
        self.pointers.append(self.assign(self.address(self.shape())[0]))

    def product(self, total):
        return total

    def write(self):
        (self.new_value if self.depth else super().write)()

    def statement(self):
        (self.control if self.values and not self.depth and self.chance(0.4) else super().statement)()

    def control(self):
        self.names += 1
        counter = f"i{self.names}"
        bounds = self.pick(["some", "0, many, 3", "some, 0, -2", "two, one", "huge - 20, huge + 8, 4", "6"])
        loop = Code(f"for {counter} in range({bounds}):", f"for {counter} in map(np.int32, range({bounds})):")
        pointers = self.pick(self.pointers)
        total = self.assign(self.operand(pointers.shape, "int32"))
        self.values.append(total)
        term = code("tl.load({} + {} % 40)", "load({} + remainder({}, np.int32(40)), True, 0)", pointers, name(counter))
        line = code("{0} = {0} * 3 + {1}", None, total, self.converted(term, "int32"))
        self.block(loop, Code(line.kernel[1:-1], line.numpy[1:-1]), counter=name(counter))


class SharingPrograms(SmallPrograms):
    """Neighbours load the same tiles in a loop, and each does its own arithmetic on them."""

    def begin(self):
        self.grid, self.lengths, group = (self.pick([4, 7, 12]),), [64, 4, 1], self.pick([2, 3, 4])
        self.emit(Code("pid = tl.program_id(0)", "pass"))
        for slot in range(6):
            self.both(f"p{slot} = p{slot} + pid % {2 * group} // {group} * 100")
        self.values.append(self.assign(code("{} + pid", None, self.offsets((4, 64)), shape=(4, 64))))
        while not self.attempt(self.control):
            pass

    def write(self):
        self.new_value()

    def control(self):
        self.names += 1
        counter = f"i{self.names}"
        loop = Code(f"for {counter} in range(two):", f"for {counter} in map(np.int32, range(two)):")
        total, term = self.values[0], self.converted(self.load((4, 64)), "int32")
        line = code("{0} = {0} * 3 + {1}", None, total, term)
        self.block(loop, Code(line.kernel[1:-1], line.numpy[1:-1]), counter=name(counter))
