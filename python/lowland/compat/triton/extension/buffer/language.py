from lowland.language.ascend.on_chip import alloc, subview, to_buffer, to_tensor
