from lowland.jit.hooks import HookChain
from lowland.jit.host.knobs import autotuning, base_knobs, cache, compilation, language, nvidia, propagate_env, runtime
