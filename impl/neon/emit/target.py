"""The processor that numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""

import platform

from numba.core.registry import cpu_target

_, CPU_NAME, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CONVERTS_HALF = not IS_X86 or "f16c" in FEATURES
if not IS_X86:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "NEON", 16, 32
elif "avx512bw" in FEATURES:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "AVX-512", 64, 32
elif "avx2" in FEATURES:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "AVX2", 32, 16
else:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "SSE", 16, 16
