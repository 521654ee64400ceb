from lowland.language.hints import dependent_launch_hint as gdc_launch_dependents
from lowland.language.hints import dependent_launch_hint as gdc_wait
from lowland.language.hints import num_threads, num_warps
from lowland.language.ptx.operands import globaltimer, smid

from . import libdevice
