from lowland.jit.host.backends import Backend, backends

from . import compiler
