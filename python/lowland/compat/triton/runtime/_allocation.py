from lowland.jit.allocator import NullAllocator, set_allocator
from lowland.jit.allocator import current as _allocator
