"""Random kernels that also use the rest of the language: whatever has one exact answer and so a twin in NumPy.

Each seed takes the next few features in turn, so a short range of seeds meets them all.
"""

import math

from .random_kernels import FLOATS, INTEGERS, Code, RandomKernel, code, fits, name, number

FEATURES, FEATURES_A_KERNEL = [], 5

PRELUDE = """import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from triton.language.extra import libdevice

@triton.jit
def least_and_sum(a, b, c, d):
    return tl.minimum(a, c), b + d

@triton.jit
def chain(factor, term, next_factor, next_term):
    return factor * next_factor, term * next_factor + next_term

@triton.jit
def larger(a, b):
    if a < b:
        return b
    return a

@triton.jit
def shifted_unless(x, stays):
    if stays:
        return x
    return x + 3

@triton.constexpr_function
def tripled(count):
    return 3 * count

@triton.jit(debug=True)
"""


def feature(method):
    FEATURES.append(method)
    return method


def without(shape, axis):
    return shape[:axis] + shape[axis + 1 :]


class FeatureKernel(RandomKernel):
    grid, prelude = (3, 2), PRELUDE

    def __init__(self, seed):
        first = seed * FEATURES_A_KERNEL
        self.due = [FEATURES[(first + turn) % len(FEATURES)] for turn in range(FEATURES_A_KERNEL)]
        super().__init__(seed, statements=math.inf)

    def is_complete(self, statements):
        return not self.due

    def is_output(self, value):
        return True

    def attempt(self, add_lines):
        due = list(self.due)
        if not super().attempt(add_lines):
            self.due = due

    def text(self, language, outputs):
        """Of the six programs, only (2, 1) goes on."""
        header, _, body = super().text(language, outputs).partition("\n")
        guard = "    if tl.program_id(0) + tl.num_programs(0) * tl.program_id(1) != 5:\n        return\n"
        return f"{header}\n{guard * (language == 0)}{body}"

    def statement(self):
        if not self.due or not self.values or self.chance(0.3):
            super().statement()
        elif value := self.due.pop()(self):
            value = self.assign(value)
            self.values.append(value)
            if self.depth and value.shape:  # what is made inside a block is no output
                self.save(self.random.randrange(6), value)

    def save(self, slot, value):
        count = math.prod(value.shape)
        flat = code("tl.ravel({})", "np.ravel({})", self.converted(value, self.dtypes[slot // 2]), shape=(count,))
        self.emit(
            code(f"tl.store(p{slot} + {{}}, {{}})", f"store(p{slot} + {{}}, {{}}, True)", self.arange(count), flat)
        )

    def tile(self, dtype, rank=None):
        """A named value with at least one axis, and one of its axes."""
        shape = ()
        while not shape or len(shape) != (rank or len(shape)) or not fits(shape):
            shape = self.shape() if rank is None else tuple(self.pick([1, 2, 3, 8, 9, 17, 32]) for _ in range(rank))
        return self.assign(self.operand(shape, dtype)), self.random.randrange(len(shape))

    def pair(self, dtype):
        first, axis = self.tile(dtype)
        return first, self.assign(self.operand(first.shape, dtype)), axis

    # Element by element

    @feature
    def exact_maths(self):
        x, y, _ = self.pair(self.pick(FLOATS))
        patterns = [
            ("tl.sqrt({0}) + tl.ceil({1})", f"cast(np.sqrt({{0}}), '{x.dtype}') + np.ceil({{1}})"),
            ("libdevice.trunc({0}) - libdevice.rint({1})", "np.trunc({0}) - np.rint({1})"),
            ("{0} % {1}", "np.fmod({0}, {1})"),
            ("libdevice.copysign({0}, tl.where({1} == {1}, {1}, 1))", "np.copysign({0}, np.where({1} == {1}, {1}, 1))"),
        ]
        return code(*self.pick(patterns), x, y).to(x.dtype)

    @feature
    def float_extremes(self):
        x, y, _ = self.pair(self.pick(FLOATS))
        kernel = "tl.maximum(tl.minimum({0}, {1}), tl.clamp({1}, -2.0, 3.0), tl.PropagateNan.ALL) + 0.0"
        return code(kernel, "np.maximum(np.fmin({0}, {1}), np.fmin(np.fmax({1}, -2), 3)) + 0.0", x, y).to(x.dtype)

    @feature
    def multiply_and_add(self):
        x, y, _ = self.pair("int32")
        x, y = (self.small_numbers(each, "float32") for each in (x, y))
        return code("tl.fma({0}, {1}, {0})", "{0} * {1} + {0}", x, y)

    @feature
    def high_half(self):
        x, y, _ = self.pair("uint32")
        return code("tl.umulhi({}, {})", "cast({}, 'uint64') * {} >> np.uint64(32)", x, y).to("uint32")

    @feature
    def bits_as_floats(self):
        bits = self.pick([16, 32, 64])
        x, _ = self.tile(f"int{bits}")
        return code(f"{{}}.to(tl.float{bits}, bitcast=True)", f"{{}}.view(np.float{bits})", x, dtype=f"float{bits}")

    @feature
    def cast_toward_zero(self):
        x, _ = self.tile("float32")
        return code("{}.to(tl.float16, fp_downcast_rounding='rtz')", "toward_zero_in_float16({})", x, dtype="float16")

    @feature
    def saturating_cast(self):
        x, _ = self.tile(self.pick(["int16", "int32", "int64"]))
        return code("al.cast({}, tl.int8, overflow_mode='saturate')", "np.clip({}, -128, 127)", x).to("int8")

    @feature
    def fp8(self):
        x, _ = self.tile("float32")
        dtype, *facts = self.pick([("float8e4nv", 3, 7, 448), ("float8e5", 2, 15, 57344), ("float8e4b15", 3, 15, 1.75)])
        return code(f"{{}}.to(tl.{dtype}).to(tl.float32)", f"through_fp8({{}}, *{facts})", x)

    @feature
    def random_numbers(self):
        x, _ = self.tile("int32")
        return code("tl.randint(some, {})", "philox(some, {})", x).to("uint32")

    @feature
    def mapped_function(self):
        x, y, _ = self.pair(self.pick(INTEGERS))
        return code("tl.map_elementwise(larger, {}, {})", "np.maximum({}, {})", x, y)

    # Along an axis

    @feature
    def position_of_extreme(self):
        x, axis = self.tile(self.pick(INTEGERS))
        call = f"{self.pick(['argmax', 'argmin'])}({{}}, {axis})"
        return code(f"tl.{call}", f"np.{call}", x, shape=without(x.shape, axis)).to("int32")

    @feature
    def or_of_all(self):
        x, axis = self.tile(self.pick(INTEGERS))
        return code(
            f"tl.reduce_or({{}}, {axis})", f"np.bitwise_or.reduce({{}}, {axis})", x, shape=without(x.shape, axis)
        )

    @feature
    def own_reduction(self):
        x, y, axis = self.pair("int32")
        least = code(f"tl.reduce(({{}}, {{}}), {axis}, least_and_sum)[0]", f"np.min({{0}}, {axis})", x, y, shape=())
        total = code(f"tl.reduce(({{}}, {{}}), {axis}, least_and_sum)[1]", f"np.sum({{1}}, {axis})", x, y, shape=())
        most = code(f"tl.reduce({{}}, {axis}, larger)", f"np.max({{}}, {axis})", y, shape=())
        return code("{} ^ {} ^ {}", None, least, total, most, shape=without(x.shape, axis)).to("int32")

    @feature
    def own_scan(self):
        x, y, axis = self.pair("int32")
        reverse = self.chance(0.5)
        kernel = f"tl.associative_scan(({{}}, {{}}), {axis}, chain, {reverse})[1]"
        return code(kernel, f"chained({{}}, {{}}, {axis}, {reverse})", x, y)

    @feature
    def running_product(self):
        x, axis = self.tile("int32")
        twin = f"np.flip(np.cumprod(np.flip({{}} | 1, {axis}), {axis}), {axis})"
        return code(f"tl.cumprod({{}} | 1, {axis}, reverse=True)", twin, x).to("int32")

    @feature
    def largest_first(self):
        x, _ = self.tile(self.pick(INTEGERS))
        count = self.random.randint(1, x.shape[-1])
        kernel = "tl.sort({}, descending=True)" if count == x.shape[-1] else f"tl.topk({{}}, {count})"
        return code(kernel, f"np.sort({{}})[..., ::-1][..., :{count}]", x, shape=(*x.shape[:-1], count))

    @feature
    def histogram(self):
        x, _ = self.tile("int32", rank=1)
        twin = "np.bincount(({0} & 15)[({0} > 3) & (({0} & 15) < 12)], minlength=12)"
        return code("tl.histogram({0} & 15, 12, {0} > 3)", twin, x, shape=(12,)).to("int32")

    # Shapes

    @feature
    def join_and_split(self):
        x, y, _ = self.pair(self.pick(INTEGERS + FLOATS))
        if self.chance(0.5):
            return code("tl.split(tl.flip(tl.join({}, {}), -1))[0]", "{1}", x, y)
        shape = (*x.shape[:-1], 2 * x.shape[-1])
        return code("tl.interleave({}, {})", f"np.stack(({{}}, {{}}), -1).reshape({shape})", x, y, shape=shape)

    @feature
    def concatenation(self):
        x, y = (self.tile("int16", rank=1)[0] for _ in range(2))
        return code("tl.cat({}, {}, True)", "np.concatenate(({}, {}))", x, y, shape=(x.shape[0] + y.shape[0],))

    @feature
    def turned_and_stretched(self):
        x, _ = self.tile(self.pick(FLOATS), rank=2)
        shape = (2, *x.shape[::-1])
        return code(
            f"tl.broadcast_to(tl.trans({{}})[None], {shape})", f"np.broadcast_to({{}}.T, {shape})", x, shape=shape
        )

    def window(self, shape):
        """As Ascend's offsets, sizes and strides, and as NumPy's index. The offsets are run-time values."""
        strides = tuple(self.pick([1, 1, 2]) for _ in shape)
        starts = [self.random.randrange(length) for length in shape]
        axes = list(zip(shape, starts, strides, strict=True))
        sizes = tuple(self.random.randint(1, -((start - length) // stride)) for length, start, stride in axes)
        offsets = "".join(f"two + {start - 2}, " for start in starts)
        index = [
            f"{start}:{start + size * stride}:{stride}" for (_, start, stride), size in zip(axes, sizes, strict=True)
        ]
        return f"({offsets}), {sizes}, {strides}", f"np.s_[{', '.join(index)}]", sizes

    @feature
    def slice_out(self):
        x, _ = self.tile(self.pick(INTEGERS + FLOATS))
        window, index, sizes = self.window(x.shape)
        return code(f"al.extract_slice({{}}, {window})", f"{{}}[{index}]", x, shape=sizes)

    @feature
    def slice_in(self):
        x, _ = self.tile(self.pick(INTEGERS + FLOATS))
        window, index, sizes = self.window(x.shape)
        kernel, twin = f"al.insert_slice({{}}, {{}}, {window})", f"inserted({{}}, {{}}, {index})"
        return code(kernel, twin, x, self.operand(sizes, x.dtype), shape=x.shape)

    @feature
    def one_element(self):
        x, _ = self.tile(self.pick(INTEGERS + FLOATS))
        index = "".join(f"many % {length}, " for length in x.shape)
        return code(f"al.get_element({{}}, ({index}))", f"{{}}[{index}]", x, shape=())

    # Products

    @feature
    def batched_product(self):
        batch, rows, depth, columns = self.pick([1, 3]), *(self.pick([1, 5, 16, 33]) for _ in range(3))
        dtype = self.pick(["int8", "bfloat16", "float16", "float64"])
        left, right = (
            self.small_numbers(self.operand((batch, *shape), "int32"), dtype)
            for shape in ((rows, depth), (depth, columns))
        )
        twin = "cast({}, 'int32') @ cast({}, 'int32')"
        return code("tl.dot({}, {})", twin, left, right, shape=(batch, rows, columns)).to("int32")

    @feature
    def scaled_product(self):
        rows, columns = self.pick([2, 16]), self.pick([3, 16])
        left, right = (
            self.small_numbers(self.operand(shape, "int32"), "bfloat16") for shape in ((rows, 64), (64, columns))
        )
        scales = self.assign(code("({} & 3) + 126", None, self.operand((rows, 2), "int32")))
        kernel = "tl.dot_scaled({0}, {1}.to(tl.uint8), 'bf16', {2}, None, 'bf16')"
        twin = "({0} * np.repeat(2.0 ** ({1} - 127), 32, 1)) @ {2}"
        return code(kernel, twin, left, scales, right, shape=(rows, columns)).to("float32")

    # Memory

    def block_of_memory(self):
        """A pointer's name and dtype, a block's shape, and the twin's pointers and mask for the block at (-1, 5)."""
        slot, shape = self.random.randrange(6), (self.pick([1, 4, 9]), self.pick([2, 16, 31]))
        rows, columns = code("{} - 1", None, self.along(shape, 0)), code("{} + 5", None, self.along(shape, 1))
        pointers = code(f"p{slot} + ({{}} * many + {{}})", None, rows, columns)
        mask = code("({0} >= 0) & ({0} < few) & ({1} < some)", None, rows, columns)
        return f"p{slot}", self.dtypes[slot // 2], shape, pointers.numpy, mask.numpy

    def access_block(self, window, load, store, dtype, shape, pointers, mask):
        if self.chance(0.5):
            value = self.operand(shape, dtype)
            self.emit(Code(store.format(window, value.kernel), f"store({pointers}, {value.numpy}, {mask})"))
        return Code(load.format(window), f"load({pointers}, {mask}, 0)", dtype, shape)

    @feature
    def block_pointer(self):
        base, dtype, shape, *twin = self.block_of_memory()
        window = f"tl.make_block_ptr({base}, (few, some), (many, one), (back, two), {shape}, (1, 0)).advance((0, 3))"
        checked = "boundary_check=(0, 1))"
        return self.access_block(window, "tl.load({}, " + checked, "tl.store({}, {}, " + checked, dtype, shape, *twin)

    @feature
    def descriptor(self):
        base, dtype, shape, *twin = self.block_of_memory()
        window = f"tl.make_tensor_descriptor({base}, (few, some), (many, 1), {shape})"
        return self.access_block(window, "{}.load((back, few))", "{}.store((back, few), {})", dtype, shape, *twin)

    @feature
    def pointer_from_an_integer(self):
        slot, offsets = self.random.randrange(2), self.offsets(self.tile("int32")[0].shape).to("int64")
        kernel = f"tl.load((p{slot}.to(tl.int64) + 4 * {{}}).to(p{slot}.dtype), volatile={self.chance(0.5)})"
        return code(kernel, f"load(p{slot} + {{}}, True, 0)", offsets, dtype="int32")

    @feature
    def pointer_less_an_offset(self):
        offsets = self.offsets(self.tile("int32")[0].shape)
        return code("tl.load(p1 - {})", "load(p1 + -{}, True, 0)", offsets, dtype="int32")

    @feature
    def atomic_with_its_old_value(self):
        pointers, mask = self.address(self.shape())
        kinds = {"add": "np.add", "xchg": "lambda old, new: new"}
        if pointers.dtype in INTEGERS:
            kinds |= {"min": "np.minimum", "max": "np.maximum"} | {
                bit: f"np.bitwise_{bit}" for bit in ("and", "or", "xor")
            }
        kind = "xchg" if pointers.dtype == "bfloat16" else self.pick(list(kinds))
        value = self.assign(self.operand(pointers.shape, pointers.dtype))
        self.emit(Code("tl.debug_barrier()", "pass"))
        parts = pointers, value, mask or Code("None", "True")
        return code(f"tl.atomic_{kind}({{}}, {{}}, {{}})", f"atomic({kinds[kind]}, {{}}, {{}}, {{}})", *parts)

    @feature
    def compare_and_swap(self):
        x, y, _ = self.pair("int32")
        twin = "atomic(lambda old, new: np.where(old == {1} & 7, new, old), p0 + {0}, {2}, True)"
        return code("tl.atomic_cas(p0 + {}, {} & 7, {})", twin, self.offsets(x.shape), x, y, dtype="int32")

    @feature
    def rows_by_index(self):
        index, width = self.assign(code("{} & 15", None, self.tile("int32", rank=1)[0])), self.pick([3, 16])
        shape, places = (*index.shape, width), f"p1 + ({{0}}[:, None] * some + np.arange({width}))"
        if self.chance(0.5):
            kernel = f"al.index_put(p1, {{0}}, {{1}}, 0, 12, (16, {width}), (0, 0), (some, 1))"
            self.emit(
                code(
                    kernel,
                    f"store({places}, {{1}}, {{0}}[:, None] < 12)",
                    index,
                    self.operand(shape, "int32"),
                    shape=(),
                )
            )
        kernel = f"al.index_select_simd(p1, 0, {{}}, (16, some), (-1, 0), (-1, {width}))"
        return code(kernel, f"load({places}, True, 0)", index, shape=shape)

    @feature
    def elements_by_index(self):
        x, _ = self.tile("int32", rank=2)
        index, ends = self.assign(code("{} & 63", None, x)), f"50, 0, (many, 1), {x.shape}, (0, 0)"
        places = f"p0 + ({{0}} * many + np.arange({x.shape[1]}))"
        if self.chance(0.5):
            self.emit(
                code(f"al.scatter_ub_to_out(p0, {{1}}, {{0}}, {ends})", f"store({places}, {{1}}, {{0}} < 50)", index, x)
            )
        return code(f"al.gather_out_to_ub(p0, {{}}, {ends}, 7)", f"load({places}, {{0}} < 50, 7)", index)

    # Control

    @feature
    def helper_that_returns_early(self):
        x, _ = self.tile("int32")
        return code("shifted_unless({}, {})", "{0} if {1} else {0} + 3", x, self.condition(()))

    @feature
    def break_and_continue(self):
        self.names += 1
        counter = f"i{self.names}"
        loop = self.pick(["range", "al.parallel"])
        header = Code(f"for {counter} in {loop}(some):", f"for {counter} in map(np.int32, range(some)):")
        jumps = f"if {counter} == two:", "    continue", f"if {counter} == few:", "    break"
        self.block(header, *map(name, jumps), counter=name(counter))

    @feature
    def unrolled_loop_over_tuples(self):
        x, y, _ = self.pair("int32")
        self.emit(Code("for _ in tl.static_range(tripled(1)):", "for _ in range(3):"))
        swap = f"    {x.kernel}, {y.kernel} = [each + 1 for each in ({y.kernel}, {x.kernel} * 2)]"
        self.emit(name(swap))
        return code("{} - {}", None, x, y)

    @feature
    def hints_and_assertions(self):
        x, _ = self.tile("int32")
        self.emit(Code("with al.scope(core_mode='vector'):", "if True:"))
        self.emit(Code(f"    al.compile_hint({x.kernel}, 'any')", "    pass"))
        self.emit(Code(f"    tl.device_assert(({x.kernel} | 1) != 0)", "    pass"))
        return code("tl.cdiv({} & 255, {})", "-(-({} & 255) // {})", x, number(7))
