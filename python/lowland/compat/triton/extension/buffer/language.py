from lowland.language.ascend.buffers import address_space, alloc, buffer, subview, to_buffer, to_tensor
