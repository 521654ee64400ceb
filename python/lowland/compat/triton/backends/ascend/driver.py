from lowland.jit.driver import Driver as NPUDriver
from lowland.jit.driver import Utils as NPUUtils
