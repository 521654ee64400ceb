from collections.abc import Iterable

from torch.distributed import DistBackendError


class CollectiveError(DistBackendError):
    """The ranks disagree, or the group has failed."""


class ArgumentError(ValueError, RuntimeError):
    """A call's own arguments are wrong, and no data has moved. A RuntimeError too, as torch_npu raises."""


def name_ranks(labels: Iterable[int]) -> str:
    numbers = [str(label) for label in labels]
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
