from . import extension, libdevice
