from lowland.jit.errors import AutotunerError, InterpreterError, OutOfResources, PTXASError, TritonError
