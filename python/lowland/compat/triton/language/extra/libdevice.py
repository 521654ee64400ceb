from lowland.language.libdevice import *
