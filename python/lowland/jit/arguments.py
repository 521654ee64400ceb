"""Tells the launcher what it has not seen before: what an argument is, and where its memory lies."""

import dataclasses
import numbers
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lowland import language as tl
from lowland._core import launcher
from lowland.device import shim
from lowland.jit import dlpack, tracers
from lowland.jit.fingerprints import fingerprint
from lowland.jit.options import option_number
from lowland.jit.places import PLACES, Memo, Place, default_device, default_place
from lowland.jit.stand_ins import TensorDescriptor, TensorWrapper
from lowland.language.dtypes import BY_CODE, named_dtype


@dataclasses.dataclass(slots=True)
class Memory:
    """An array of any library, as much like a PyTorch tensor as the launcher needs."""

    address: int
    dtype: Any
    device: Any
    owner: Any = None

    def data_ptr(self) -> int:
        return self.address

    def numel(self) -> int:
        """0 if unknown, so that a null address passes for an empty array."""
        return self.owner.numel() if has_storage(self) else 0

    def storage_offset(self) -> int:
        return self.owner.storage_offset() if has_storage(self) else 0

    def element_size(self) -> int:
        return self.owner.element_size()


def has_storage(tensor: Any) -> bool:
    """Whether it is PyTorch's, or wraps one that is."""
    return hasattr(tensor.owner if isinstance(tensor, Memory) else tensor, "untyped_storage")


class DescriptorParts(NamedTuple):
    base: Any
    shape: Any
    strides: Any
    block_shape: Any
    padding: Any
    rounds_to_tf32: Any


class ByValue:
    """A constant that cannot be hashed, such as a dictionary. It is known by what it holds."""

    def __init__(self, value: Any) -> None:
        self.value, self.contents = value, fingerprint(value)

    def __hash__(self) -> int:
        return hash(self.contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and other.contents == self.contents


def _is_torch_tensor(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)


def _kind_of(kind: type) -> int:
    if _is_torch_tensor(kind) or (kind is TensorWrapper and "torch" in sys.modules):
        tracers.start_watching()
    if kind is Memory or _is_torch_tensor(kind):
        return launcher.TENSOR
    if issubclass(kind, tl.constexpr):
        return launcher.WRAPPED
    is_constant = issubclass(kind, (str, tl.dtype, launcher.Launcher, ByValue))
    return launcher.CONSTANT if is_constant else launcher.FOREIGN


POINTER_TYPES = [tl.pointer_type(element, const=const) for const in (False, True) for element in BY_CODE]


def _pointer_number(dtype: Any) -> int:
    element = dtype if isinstance(dtype, tl.dtype) else named_dtype(str(dtype))
    pointer = element if element is None or element.is_ptr() else tl.pointer_type(element)
    if pointer not in POINTER_TYPES:
        raise TypeError(f"kernels cannot take a tensor of {dtype}; view it as one of {', '.join(map(str, BY_CODE))}")
    return POINTER_TYPES.index(pointer)


def _array_memory(array: Any, interface: dict[str, Any], device: str) -> Memory:
    address, is_read_only = interface["data"]
    order, letter, size = interface["typestr"][0], interface["typestr"][1], interface["typestr"][2:]
    name = {"b": "bool", "i": "int", "u": "uint", "f": "float"}.get(letter)
    if name in ("int", "uint", "float"):
        name += str(8 * int(size))
    element = named_dtype(name or str(getattr(array, "dtype", "")))
    if element is None or order == ">":
        raise TypeError(f"kernels cannot take an array of {getattr(array, 'dtype', interface['typestr'])}")
    return Memory(address or 0, tl.pointer_type(element, const=bool(is_read_only)), device, array)


def _as_memory(value: Any) -> Memory | None:
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        address = value.data_ptr()
        return Memory(address, value.dtype, getattr(value, "device", "cpu" if address else default_device()), value)
    if hasattr(value, "__cuda_array_interface__"):
        ordinal = getattr(getattr(value, "device", None), "id", 0)
        return _array_memory(value, value.__cuda_array_interface__, f"cuda:{ordinal}")
    interface = getattr(value, "__array_interface__", None)
    if interface and isinstance(interface.get("data"), tuple):
        return _array_memory(value, interface, "cpu")
    return Memory(*dlpack.read(value)) if hasattr(value, "__dlpack__") else None


def _as_constant(value: Any) -> Any:
    if _is_torch_tensor(type(value)) or hasattr(value, "__array_interface__"):
        if value.ndim == 0 or tuple(value.shape) == (1,):
            return value.item()
        raise TypeError("a tensor was passed for a tl.constexpr parameter: drop the annotation, or pass a number")
    try:
        hash(value)
    except TypeError:
        return ByValue(value)
    return value


def _adapt(value: Any, must_be_constant: bool) -> Any:
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, numbers.Real) or (type(value).__module__ == "numpy" and not hasattr(value, "__len__")):
        return value.item() if hasattr(value, "item") else float(value)
    if must_be_constant:
        return _as_constant(value)
    if isinstance(value, TensorDescriptor):
        constants = map(tl.constexpr, (value.block_shape, value.padding, value.round_f32_to_tf32))
        return DescriptorParts(value.base, tuple(value.shape), tuple(value.strides), *constants)
    memory = _as_memory(value)
    if memory is not None:
        return memory
    if hasattr(value, "__index__"):
        return operator.index(value)
    if callable(value):
        return value
    raise TypeError(
        f"a kernel cannot take an argument of type {type(value).__name__}: "
        "pass tensors, numbers, None or tuples of them, or annotate the parameter with tl.constexpr"
    )


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, TensorDescriptor):
        yield value.base
    elif _is_torch_tensor(type(value)):
        yield value
    elif not isinstance(value, (numbers.Number, type)) and (memory := _as_memory(value)):
        yield memory


def lacks_memory(tensor: Any) -> bool:
    """Whether it has elements without memory: it is fake, a tracer's wrapper, freed or cut short, or a view of one."""
    if not tensor.numel():
        return False
    first = tensor.storage_offset()
    if tensor.data_ptr() in (0, first * tensor.element_size()):
        return True
    if not hasattr(tensor, "untyped_storage"):
        return False
    last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes()


def place_of(arguments: Sequence[Any]) -> Place:
    """Where a launch with these arguments runs."""
    found = [(index, each) for index, value in enumerate(arguments) for each in tensors_in(value) if each.data_ptr()]
    if not found:
        return default_place()
    if shim.label == "cuda":
        for index, each in found:
            if PLACES[each.device].is_out_of_reach and not (hasattr(each, "is_pinned") and each.is_pinned()):
                raise ValueError(f"Pointer argument (at {index}) cannot be accessed from Triton (cpu tensor?)")
        return default_place()
    _, leader = max(found, key=lambda pair: PLACES[pair[1].device][:2])
    place = PLACES[leader.device]
    for index, each in found:
        other = PLACES[each.device]
        is_host = not other.npu and not other.cuda
        if other is place or (other[1:3] == place[1:3] and not is_host):
            continue
        if not (is_host and hasattr(each, "is_pinned") and each.is_pinned()):
            cause = "cpu tensor?" if is_host else "another device?"
            raise ValueError(
                f"Pointer argument (at {index}) cannot be accessed from Triton ({cause}): it is on {each.device}, "
                f"and another is on {leader.device}; move them to one device"
            )
    return place


launcher.configure(Memo(_kind_of), Memo(_pointer_number), PLACES, Memo(option_number), _adapt, place_of)
