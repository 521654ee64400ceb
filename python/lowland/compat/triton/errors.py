from lowland.jit.errors import TritonError
