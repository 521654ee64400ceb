from lowland.jit.errors import InterpreterError, OutOfResources, PTXASError, TritonError
