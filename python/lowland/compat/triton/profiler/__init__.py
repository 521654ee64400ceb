from lowland.tools.profiler import (
    DEFAULT_PROFILE_NAME,
    activate,
    deactivate,
    enter_scope,
    enter_state,
    exit_scope,
    exit_state,
    finalize,
    profile,
    scope,
    start,
    state,
)
from lowland.tools.profiler import scope as cpu_timed_scope
