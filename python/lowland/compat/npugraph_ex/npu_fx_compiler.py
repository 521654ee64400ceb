from lowland.fx.backends import Compiler as _NpuFxCompiler
