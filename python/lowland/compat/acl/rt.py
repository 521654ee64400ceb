from lowland.store.acl import get_device, get_device_count, reset_device, set_device, synchronize_device

__all__ = ["get_device", "get_device_count", "reset_device", "set_device", "synchronize_device"]
