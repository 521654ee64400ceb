from lowland.jit.knobs import autotuning, cache, language, nvidia, runtime
