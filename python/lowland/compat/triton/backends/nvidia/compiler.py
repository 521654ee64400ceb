from lowland.jit.host.backends import min_dot_size
