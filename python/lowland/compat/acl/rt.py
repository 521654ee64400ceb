from lowland.store.acl import get_device, get_device_count, reset_device, set_device, synchronize_device


def memcpy(dst, dest_max, src, count, kind):
    from lowland.device import raw_memory  # which imports PyTorch

    return raw_memory.memcpy(dst, dest_max, src, count, kind)


__all__ = ["get_device", "get_device_count", "memcpy", "reset_device", "set_device", "synchronize_device"]
