from tbe.common import platform
