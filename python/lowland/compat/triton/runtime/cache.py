from lowland.jit.host import triton_key

from .. import knobs
