"""The CPU kernels really are vector code, on whichever architecture this runs."""

import os
import re

import pytest

from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.neon import compiler
from opconform.impl.neon.device import ABILITIES, variant_for
from opconform.impl.neon.emit import target
from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import built_in

# Packed instructions only: scalar float code uses the same registers.
X86 = r"^\s*v?(p(?!ush|op|refetch)[a-z]+|[a-z0-9]+p[sd]|cvtt?p[a-z2]+|movdq[au]\d*)\s.*%[xyz]mm"
NEON = r"\bv\d+\.(16b|8b|8h|4h|4s|2d)\b|\b(ldp|stp|ldr|str|ldur|stur)\s+q\d"
ARITHMETIC = {
    "map-div": ("divps", r"fdiv\s+v\d+\.4s"),
    "map-sigmoid": (r"fmadd\d+ps|mulps", r"fmla\s+v\d+\.4s"),
    "map-scale": ("mulps", r"fmul\s+v\d+\.4s"),
    "map-cast-u8-f32": ("cvttps2dq", r"fcvtz[su]\s+v\d+\.4s"),
    "rows-sum-f32": ("addps", r"fadd\s+v\d+\.4s"),
    "columns-sum-f32": ("addps", r"fadd\s+v\d+\.4s"),
    "matmul-f32": (r"fmadd\d+ps|mulps", r"fmla\s+v\d+\.4s"),
    "panel": (r"fmadd\d+ps|mulps", r"fmla\s+v\d+\.4s"),
    "matmul-s32": (r"pdpbusd|pmaddwd|pmull", r"sdot|smull|smlal"),
}


def smoke_variants():
    """The first of each formula or kernel, and of each entry above, is quick. The other dtypes are slow."""
    problems = [case.resolve()[0] for case in built_in("smoke", OPERATORS) if not case.invalid]
    programs = (lower(problem, ABILITIES) for problem in problems)
    variants = {variant_for(flatten(step)) for program in programs for step in program.steps}
    seen = set()
    for variant in sorted(variants, key=lambda variant: variant.name):
        kind = (variant.kernel, variant.signature.family, *filter(variant.name.startswith, ARITHMETIC))
        yield pytest.param(variant, id=variant.name, marks=[pytest.mark.slow] if kind in seen else [])
        seen.add(kind)


@pytest.mark.parametrize("variant", list(smoke_variants()))
def test_body_has_vector_instructions(variant):
    assembly = compiler.target_machine().emit_assembly(compiler.optimized(variant))
    assert len(re.findall(X86 if target.IS_X86 else NEON, assembly, re.MULTILINE)) >= 2
    for prefix, (x86, neon) in ARITHMETIC.items():
        if variant.name.startswith(prefix):
            assert re.search(x86 if target.IS_X86 else neon, assembly)
    assert not re.search(r"\b(exp|log|pow|sin|cos)f?\b", assembly), "it calls libm"


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in target.FEATURES, reason="it needs an x86-64 CPU with AVX2")
@pytest.mark.parametrize(
    ("name", "features", "described"), [("x86-64", "", "SSE"), ("haswell", "+avx,+avx2,+fma,+f16c", "AVX2")]
)
def test_cpu_passes_when_compiled_for_older_x86(cli, name, features, described):
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    halves = ["-k", "cast/f32-f16/*", "-k", "cast/f16-f32/*", "--op", "cast"]
    for folder, selection in (("smoke", ["--suite", "smoke"]), ("halves", halves)):
        done = cli("run", "-d", "cpu", *selection, "--out", folder, env=environment)
        assert done.returncode == 0, done.stdout
        assert described in (cli.folder / folder / "run.jsonl").read_text()
