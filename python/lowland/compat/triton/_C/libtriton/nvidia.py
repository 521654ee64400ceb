from lowland.tools import cublas
