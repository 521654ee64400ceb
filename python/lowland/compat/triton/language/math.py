"""Triton 2 kept all of libdevice here, and libraries still look for it."""

from lowland.language.libdevice import *
