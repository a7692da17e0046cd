"""The processor that numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""

import platform

from numba.core.registry import cpu_target

_, CPU_NAME, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CONVERTS_HALF = not IS_X86 or "f16c" in FEATURES
REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx2" in FEATURES else 16
REGISTERS = 16 if IS_X86 and REGISTER_BYTES < 64 else 32
INSTRUCTION_SET = {64: "AVX-512", 32: "AVX2", 16: "SSE"}[REGISTER_BYTES] if IS_X86 else "NEON"
