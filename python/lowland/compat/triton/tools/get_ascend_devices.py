from lowland.jit.host.driver import is_950 as _is_950

is_compile_on_910_95 = _is_950()
