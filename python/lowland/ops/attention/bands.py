"""Which keys a query may see, by Ascend's `sparse_mode`."""

from lowland.ops.arguments import not_built

UNLIMITED = 2**31 - 1

Band = tuple[int, int]  # query i sees the keys i - before to i + after


def check_sparse_mode(sparse_mode: int) -> None:
    if sparse_mode not in range(5):
        raise not_built(f"sparse_mode {sparse_mode}")


def reads_mask(sparse_mode: int) -> bool:
    """From mode 2 on, the mask is a fixed triangle that only stands for the band."""
    return sparse_mode < 2


def band_of(sparse_mode: int, before: int, after: int, queries: int, keys: int) -> Band:
    """Modes 3 and 4 count from the last query and key, the others from the first."""
    extra = keys - queries
    bands = {0: (before, after), 2: (UNLIMITED, 0), 3: (UNLIMITED, extra), 4: (before - extra, after + extra)}
    return bands.get(sparse_mode, (UNLIMITED, UNLIMITED))
