from . import compiler, errors
from .compiler import ASTSource, CompiledKernel, compile, make_backend
from .errors import CompilationError
