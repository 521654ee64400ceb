from lowland.jit.stand_ins import TensorDescriptor
