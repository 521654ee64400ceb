"""How a group reports what went wrong between its ranks."""

from collections.abc import Iterable

from torch.distributed import DistBackendError

# The ranks disagree, or the group has failed.
CollectiveError = DistBackendError


def name_ranks(labels: Iterable[int]) -> str:
    numbers = [str(label) for label in labels]
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
