"""The compiler's table of dialects, as Python reads it."""

from typing import NamedTuple

from lowland._core import compiler


class Dialect(NamedTuple):
    """Its ll_dialect, then the fields of dialect.h, then the one field that the builder does not know."""

    number: int
    counts_bools: bool
    joins_narrow_integers: bool
    dot_defaults_to_tf32: bool
    tile_exchanges_in_order: bool
    int8_scales_are_exponents: bool
    ilogb_gives_a_float: bool
    negates_by_subtracting: bool
    numbers_keep_their_type: bool
    widens_bf16: bool
    fdiv_keeps_its_type: bool
    cumprod_keeps_its_type: bool
    returns_tensors: bool
    default_num_warps: int
    default_num_stages: int
    refuses_for: int = 0  # a compute capability: what upstream refuses for it is refused


UPSTREAM, ASCEND = (Dialect(number, **fields) for number, fields in enumerate(compiler.dialects()))
