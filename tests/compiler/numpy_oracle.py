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
