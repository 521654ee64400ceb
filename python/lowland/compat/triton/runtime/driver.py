from lowland.jit.driver import driver
