"""The error that collectives and operators share."""


class ArgumentError(ValueError, RuntimeError):
    """A call's own arguments are wrong, and it has done nothing. A RuntimeError too, as torch_npu raises."""
