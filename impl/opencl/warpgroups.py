"""Whether an NVIDIA GPU's driver builds kernels in which four warps multiply together."""

from ..errors import BuildError
from .runtime import Runtime
from .tiles import ROOMY_LOCAL_MEMORY

_TRIAL = f"""kernel void trial(global uint *x) {{
    asm volatile(".target sm_90a");
    local uint room[{ROOMY_LOCAL_MEMORY // 4}];
    room[x[0]] = x[1];
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    x[0] = room[x[2]];
}}"""


def builds_warpgroups(runtime: Runtime, options: str) -> bool:
    """NVIDIA's OpenCL promises neither their instructions nor the local memory that they need."""
    if "-cl-opt-disable" in options.split():  # their sums must stay in registers
        return False
    try:
        runtime.kernel(_TRIAL, options, "trial")
    except BuildError:
        return False
    return True
