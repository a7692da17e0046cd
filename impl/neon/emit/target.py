"""What kernels may know of the processor that they are emitted for: the host's, or a target's."""

from .processor import chosen

PROCESSOR = chosen()
FEATURES = PROCESSOR.features

IS_X86 = PROCESSOR.triple.startswith("x86_64")
IS_ARMV7 = PROCESSOR.triple.startswith("armv7")
if IS_ARMV7:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "NEON", 16, 16
elif not IS_X86:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "NEON", 16, 32
elif "avx512bw" in FEATURES:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "AVX-512", 64, 32
elif "avx2" in FEATURES:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "AVX2", 32, 16
else:
    INSTRUCTION_SET, REGISTER_BYTES, REGISTERS = "SSE", 16, 16
CONVERTS_HALF = not (IS_X86 or IS_ARMV7) or bool(FEATURES & {"f16c", "fp16"})
# The two kinds want opposite ways to fetch memory. These were measured on a Zen 3 and a Zen 5.
IS_EARLY_ZEN = PROCESSOR.name.startswith("znver") and INSTRUCTION_SET != "AVX-512"
IS_LATE_ZEN = PROCESSOR.name.startswith("znver") and INSTRUCTION_SET == "AVX-512"
