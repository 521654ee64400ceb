from lowland.fx.config import CompilerConfig as CompilerConfig
