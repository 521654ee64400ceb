from lowland.jit.host import NullAllocator, set_allocator
