from lowland.jit.knobs import autotuning, base_knobs, cache, compilation, language, nvidia, propagate_env, runtime
