"""The meaning of each operation that random kernels use, in NumPy. bfloat16 is held as float32."""

import numpy as np

NUMPY_TYPES = {
    "int1": np.bool_,
    "bfloat16": np.float32,
    **{name: getattr(np, name) for name in ("float16", "float32", "float64")},
    **{f"{sign}int{bits}": getattr(np, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class Undefined(Exception):
    """The kernel has no single right answer: it leaves its memory, or stores two values to one place."""


def cast(x, dtype):
    x = np.asarray(x)
    if dtype not in ("float16", "bfloat16"):
        return x.astype(NUMPY_TYPES[dtype])
    if x.dtype.kind != "f":
        x = x.astype(np.float32)
    if dtype == "float16":
        return x.astype(np.float16)
    wide = x.astype(np.float64)
    last_place = np.maximum(np.frexp(wide)[1] - 8, -133)
    return np.ldexp(np.rint(np.ldexp(wide, -last_place)), last_place).astype(np.float32)


def quotient(x, y):
    safe = np.where(y == 0, np.ones_like(y), y)
    return np.where(y == 0, np.zeros_like(x), (x - np.fmod(x, safe)) // safe)


def remainder(x, y):
    return x - quotient(x, y) * y


class Pointer:
    """Places in one array. Like a kernel's pointer, it is a value: adding gives a new one."""

    def __init__(self, array, place):
        self.array, self.place = array, np.asarray(place, np.int64)

    def __add__(self, offset):
        return Pointer(self.array, self.place + np.asarray(offset).astype(np.int64))

    def live_places(self, mask):
        mask = np.broadcast_to(mask, self.place.shape)
        places = self.place[mask]
        if ((places < 0) | (places >= len(self.array))).any():
            raise Undefined
        return mask, places


def load(pointer, mask, other):
    mask, places = pointer.live_places(mask)
    result = np.full(mask.shape, other, pointer.array.dtype)
    result[mask] = pointer.array[places]
    return result


def store(pointer, value, mask):
    mask, places = pointer.live_places(mask)
    if len(np.unique(places)) < len(places):
        raise Undefined
    pointer.array[places] = np.broadcast_to(value, mask.shape)[mask]


def atomic_add(pointer, value, mask):
    mask, places = pointer.live_places(mask)
    np.add.at(pointer.array, places, np.broadcast_to(value, mask.shape)[mask])


def atomic(combine, pointer, value, mask):
    """Gives the old values. Two lanes on one address would have no order."""
    old = load(pointer, mask, 0)
    store(pointer, combine(old, value).astype(old.dtype), mask)
    return old


def toward_zero_in_float16(x):
    nearest = x.astype(np.float16)
    return np.where(abs(nearest.astype(np.float32)) > abs(x), np.nextafter(nearest, np.float16(0)), nearest)


def through_fp8(x, mantissa_bits, bias, largest):
    last_place = np.maximum(np.frexp(x)[1] - 1, 1 - bias) - mantissa_bits
    return np.clip(np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place), -largest, largest).astype(np.float32)


def chained(factors, terms, axis, reverse):
    """Each step multiplies the running value by a factor and adds a term."""
    step = -1 if reverse else 1
    factors, terms = (np.moveaxis(each, axis, 0)[::step].copy() for each in (factors, terms))
    for position in range(1, len(terms)):
        terms[position] += terms[position - 1] * factors[position]
    return np.moveaxis(terms[::step], 0, axis)


def inserted(whole, part, window):
    whole = whole.copy()
    whole[window] = part
    return whole


def philox(seed, counter):
    """The first word of Philox 4x32 with ten rounds (Salmon and others, 2011)."""
    low = np.uint64(0xFFFFFFFF)
    a = counter.astype(np.uint32).astype(np.uint64)
    b = c = d = np.zeros_like(a)
    for turn in range(10):
        keys = [np.uint64((start + turn * step) % 2**32) for start, step in ((int(seed), 0x9E3779B9), (0, 0xBB67AE85))]
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (
            second >> np.uint64(32) ^ b ^ keys[0],
            second & low,
            first >> np.uint64(32) ^ d ^ keys[1],
            first & low,
        )
    return a.astype(np.uint32)
