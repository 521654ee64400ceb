from lowland.jit.function import InterpretedFunction
