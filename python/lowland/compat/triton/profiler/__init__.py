from lowland.tools.profiler import (
    DEFAULT_PROFILE_NAME,
    activate,
    deactivate,
    enter_scope,
    exit_scope,
    finalize,
    profile,
    scope,
    start,
)
from lowland.tools.profiler import scope as cpu_timed_scope
