from lowland.jit.host.driver import Driver as NPUDriver
from lowland.jit.host.driver import Utils as NPUUtils
