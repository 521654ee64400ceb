from lowland.jit import CompiledKernel
from lowland.jit.ahead import ASTSource, compile
from lowland.jit.host.backends import make_backend
