from lowland.jit.arguments import TensorDescriptor
