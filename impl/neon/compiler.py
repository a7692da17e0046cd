"""Compiles tile kernels to object files for the host's processor or a target's, and keeps them on disk."""

import contextlib
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from ..errors import Unavailable
from ..lowering.ir.loop import MAX_OPERANDS
from ..sources import cache_folder, source_hash
from .emit.target import PROCESSOR
from .emit.tile import Tile, Variant
from .emit.vector import BUILDER, Value
from .tile_kernels import TILE_KERNELS

ENTRY = "tile"
SOURCE_HASH = source_hash("neon")
_FEATURES = PROCESSOR.flags or ",".join(f"+{feature}" for feature in sorted(PROCESSOR.features))
_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def target_machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(PROCESSOR.triple)
    except RuntimeError:
        raise Unavailable(f"llvmlite {llvmlite.__version__} cannot compile for {PROCESSOR.triple}") from None
    return target.create_target_machine(PROCESSOR.name, _FEATURES, opt=3, reloc="pic", codemodel="small")


def optimized(variant: Variant) -> Any:
    machine, module = target_machine(), ir.Module()
    module.triple, module.data_layout = PROCESSOR.triple, str(machine.target_data)
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * (3 + MAX_OPERANDS)), ENTRY
    )
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block("variables"))
    body = function.append_basic_block("body")
    builder.branch(body)
    builder.position_at_end(body)
    BUILDER.set(builder)
    TILE_KERNELS[variant.kernel](Tile(variant, *(Value(argument, "s64") for argument in function.args)))
    builder.ret_void()

    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = False  # the vectors are explicit
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def _file(variant: Variant) -> Path:
    processor = (PROCESSOR.triple, PROCESSOR.name, _FEATURES, PROCESSOR.unlisted)
    key = repr((variant.name, processor, llvmlite.__version__))
    return cache_folder("tiles", SOURCE_HASH) / hashlib.sha256(key.encode()).hexdigest()[:32]


def object_file(variant: Variant) -> bytes:
    """On disk it follows its digest, since a power cut or a full disk may spoil the cache."""
    try:
        stored = _file(variant).read_bytes()
    except OSError:
        stored = b""
    code = stored[_DIGEST_BYTES:]
    if hashlib.sha256(code).digest() != stored[:_DIGEST_BYTES]:
        code = target_machine().emit_object(optimized(variant))
        with contextlib.suppress(OSError):
            _file(variant).write_bytes(hashlib.sha256(code).digest() + code)
    return code
