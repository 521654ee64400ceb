from lowland.jit import CompiledKernel
from lowland.jit.ahead import ASTSource, compile
