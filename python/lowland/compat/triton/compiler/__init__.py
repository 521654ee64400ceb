from . import compiler, errors
from .compiler import ASTSource, CompiledKernel, compile
from .errors import CompilationError
