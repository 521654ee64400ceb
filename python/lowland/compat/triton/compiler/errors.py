from lowland.jit.errors import (
    CompilationError,
    CompileTimeAssertionFailure,
    MLIRCompilationError,
    UnsupportedLanguageConstruct,
)
