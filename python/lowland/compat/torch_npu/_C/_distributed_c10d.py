import lowland.distributed as _hccl


def __getattr__(name: str) -> object:
    if name == "ProcessGroupHCCL":
        return _hccl.ProcessGroupHCCL
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)
