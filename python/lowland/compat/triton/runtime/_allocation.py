from lowland.jit.host.helpers import NullAllocator, set_allocator
