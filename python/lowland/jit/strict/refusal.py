"""The error that every rule raises."""


class RefusedByTriton(ValueError):
    """lowland could run it, and would without `--cuda`."""


def require(holds: object, cause: str) -> None:
    if not holds:
        raise RefusedByTriton(cause)
