from collections.abc import Callable

_Span = tuple[int, int]  # address, count
_Quantised = tuple[int, int]  # addresses of values and scales
_Format = tuple[int, int, int]  # values, scales, output

BOOL: int
I8: int
I16: int
I32: int
I64: int
U8: int
U16: int
U32: int
U64: int
F16: int
BF16: int
F32: int
F64: int
F8E4M3: int
F8E5M2: int
REDUCE_SUM: int
REDUCE_PRODUCT: int
REDUCE_MIN: int
REDUCE_MAX: int
REDUCE_AVG: int
REDUCE_PREMUL_SUM: int
REDUCE_AND: int
REDUCE_OR: int
REDUCE_XOR: int
QUANT_INT8: int
QUANT_E4M3: int
QUANT_E5M2: int
QUANT_HIFLOAT8: int
SCALES_F32_PER_128: int
SCALES_E8M0_PER_32: int
run_for_shim: object  # a capsule of CoreRunCollective, in src/torch/core.h

class Request:
    def wait(self) -> bool: ...
    def test(self) -> bool: ...

class Group:
    def __init__(
        self,
        name: str,
        rank: int,
        labels: list[int],
        join_timeout_ms: int,
        timeout_ms: int,
        error_type: type[Exception],
        watch: Callable[[], None],
    ) -> None: ...
    def close(self, reason_if_busy: str, /) -> None: ...
    def abort(self, reason: str, /) -> None: ...
    def set_timeout(self, milliseconds: int, /) -> None: ...
    def health(self) -> int:
        """Raises if the group has failed; otherwise gives a bit for each dead rank."""
    def barrier(self) -> None: ...
    def all_reduce(self, address: int, count: int, dtype: int, op: int, factor: float, /) -> None: ...
    def reduce(self, values: _Span, dtype: int, op: int, factor: float, root: int, /) -> None: ...
    def reduce_scatter(self, output: int, inputs: list[_Span], dtype: int, op: int, factor: float, /) -> None: ...
    def broadcast(self, values: _Span, dtype: int, root: int, /) -> None: ...
    def all_gather(self, outputs: list[_Span], source: _Span, dtype: int, /) -> None: ...
    def all_to_all(self, outputs: list[_Span], inputs: list[_Span], dtype: int, /) -> None: ...
    def gather(self, outputs: list[_Span] | None, source: _Span, dtype: int, root: int, /) -> None: ...
    def scatter(self, output: _Span, inputs: list[_Span] | None, dtype: int, root: int, /) -> None: ...
    def quant_sum(self, output: int, source: _Quantised, count: int, format: _Format, scatter: bool, /) -> None: ...
    def start_message(self, is_send: bool, values: _Span, dtype: int, peer: int, tag: int, /) -> Request: ...

def reduce_buffers(output: _Span, inputs: list[int], dtype: int, op: int, factors: list[float], /) -> None: ...
def quant_sum_buffers(output: _Span, inputs: list[_Quantised], format: _Format, /) -> None: ...
def advise_huge_pages(byte_span: _Span, /) -> None: ...
def ctrl_c_presses() -> int: ...
def ctrl_c_ends_call(presses_at_start: int, /) -> bool:
    """Whether a call that is not on the main thread should give up."""
