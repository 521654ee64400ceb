"""The names by which fused operators find a group's back end."""

from typing import Any

from lowland.errors import ArgumentError

_LONGEST_NAME = 126
_named: dict[str, Any] = {}


class CommName:
    """A group's name: chosen by the program or by default, and fixed once it has been handed out."""

    def __init__(self, default: str) -> None:
        self._default, self._chosen, self.published = default, "", ""

    def choose(self, name: str) -> None:
        if not 0 < len(name) <= _LONGEST_NAME:
            raise ArgumentError(f"a communicator's name has {len(name)} characters; expected 1 to {_LONGEST_NAME}")
        if (self.published or self._chosen or name) != name:
            raise ArgumentError(f"the communicator is already named {self.published or self._chosen!r}")
        self._chosen = name

    def publish(self, backend: Any) -> str:
        name = self._chosen or self._default
        if _named.setdefault(name, backend) is not backend:
            raise ArgumentError(f"another group is already named {name!r}")
        self.published = name
        return name

    def withdraw(self, backend: Any) -> None:
        if _named.get(self.published) is backend:
            del _named[self.published]


def find_backend(hcom: str, world_size: int | None = None) -> Any:
    """A ProcessGroupHCCL."""
    if not isinstance(hcom, str) or hcom not in _named:
        known = f"known names: {', '.join(_named)}" if _named else "none has been named"
        raise ArgumentError(f"no group is named {hcom!r} ({known}); hcom comes from get_hccl_comm_name")
    backend = _named[hcom]
    if world_size not in (None, backend.size()):
        raise ArgumentError(f"world_size is {world_size}, but the group {hcom!r} has {backend.size()} ranks")
    return backend
