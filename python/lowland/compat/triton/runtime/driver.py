from lowland.jit.host.driver import driver
