"""Runs the standard suite on planted faults and on correct kernels, inside a worker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from opconform.impl.device import Device
from opconform.reference import Conventions, Problem
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites import Case
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values
from opconform.suites.draws import Draws

from ..check import Context, check_case
from ..guards import Guarded
from .common_faults import common_faults
from .families import ROUNDED
from .methods import PLAIN, RIGHT
from .operator_faults import operator_faults
from .planting import Planted, correct, typed_input
from .subject import Subject, using

ALLCLOSE_SHAPES, ALLCLOSE_TOLERANCE, ALLCLOSE_ELEMENTS = 5, 1e-3, 20_000
# The operators whose results depend on the method.
INEXACT = (*ROUNDED, "cast", "quantize_symmetric", "fully_connected_hybrid")


class Verdict(NamedTuple):
    """On one kernel. `note` says which case failed it and how, or why none did."""

    kind: str
    name: str
    failed: bool
    allclose_failed: bool
    note: str


class Entry(NamedTuple):
    case: Case
    problem: Problem
    dtype: str
    dense: bool
    size: int


@lru_cache(64)
def entries(op: str) -> list[Entry]:
    """The standard suite's cases that reach a kernel, smallest first."""
    found = []
    for case in built_in("standard", [op]):
        problem, broken_rule = case.resolve()
        if not broken_rule:
            tensors = problem.tensors.values()
            dense, size = all(t.dense for t in tensors), sum(t.size for t in tensors)
            found.append(Entry(case, problem, problem[typed_input(op)].dtype, dense, size))
    return sorted(found, key=lambda entry: entry.size)


def few_shapes(among: Sequence[Entry], draws: Draws) -> list[Entry]:
    usual = [e for e in among if e.dense and not e.case.invalid and 8 < e.size < ALLCLOSE_ELEMENTS]
    return [usual[i] for i in draws.permutation(len(usual))[:ALLCLOSE_SHAPES]]


def allclose_fails(device: Device, entry: Entry, seed: int) -> bool:
    """The usual test: random values, zeroed outputs, one launch, and one tolerance."""
    problem = entry.problem
    x = input_values(structs.replace(entry.case, data="random"), problem, seed)
    # The guard bands only keep a stray write from harming the process. Nobody looks at them.
    tensors = {
        name: Guarded(device, tensor, device.needs(problem), x.get(name, np.zeros((), "u1")), True, 0)
        for name, tensor in problem.tensors.items()
    }
    try:
        device.configure(problem).run({name: tensor.buffer for name, tensor in tensors.items()})
    except Exception:
        return True
    for name, wanted in expect(find(problem.op), problem, x, Conventions()).items():
        with np.errstate(all="ignore"):
            got = tensors[name].view(tensors[name].buffer.read()).astype("f8")
            nearest = np.clip(got, wanted.low.astype("f8"), wanted.high.astype("f8"))
            nearest = np.where(np.isnan(nearest), wanted.low, nearest)
            if not np.allclose(got, nearest, ALLCLOSE_TOLERANCE, ALLCLOSE_TOLERANCE, equal_nan=True):
                return True
    return False


def faults(op: str) -> list[Planted]:
    return [*common_faults(op), *operator_faults(op)]


def judge_fault(context: Context, op: str, fault: Planted, cases: Sequence[Entry]) -> Verdict:
    name = f"{' '.join(filter(None, (op, fault.dtype)))}: {fault.kind}" + f" ({fault.detail})" * bool(
        fault.detail
    )
    taken = [e for e in cases if fault.dtype in ("", e.dtype) and (e.dense or fault.layout)]
    device = Subject(lambda call: (fault.body if fault.when(call.p) else correct)(call))
    shapes = few_shapes(taken, Draws(name, context.seed))
    by_allclose = any(allclose_fails(device, e, context.seed) for e in shapes if fault.when(e.problem))
    context, reached = replace(context, device=Subject(fault.body)), 0
    for entry in (e for e in taken if fault.when(e.problem)):
        result, reached = check_case(context, entry.case), reached + 1
        if result.status != "pass":
            # A kernel that raises is broken in another way than the planted one.
            caught = result.status == "fail" and result.kind != "exception"
            return Verdict(fault.kind, name, caught, by_allclose, f"{result.case}: {result.message}")
    return Verdict(fault.kind, name, False, by_allclose, f"it passes all {reached} cases that reach it")


def _sample(count: int, every: int, *key: object) -> list[int]:
    return sorted(Draws(*key).permutation(count)[::every])


def judge_faults(context: Context, op: str, every: int) -> list[Verdict]:
    planted = faults(op)
    return [
        judge_fault(context, op, planted[i], entries(op))
        for i in _sample(len(planted), every, op, context.seed)
    ]


def judge_correct(context: Context, op: str, every: int) -> list[Verdict]:
    verdicts = []
    for kind, method in RIGHT.items():
        if method is not PLAIN and op not in INEXACT:
            continue
        device, cases = Subject(using(method)), entries(op)
        if method is not PLAIN and op == "cast":  # only quantizing divides
            cases = [e for e in cases if e.problem["output"].scale]
        cases = [cases[i] for i in _sample(len(cases), every, op, kind, context.seed)]
        results = (check_case(replace(context, device=device), entry.case) for entry in cases)
        alarm = next((f"{r.case}: {r.message}" for r in results if r.status != "pass"), "")
        shapes = few_shapes(cases, Draws(op, kind, context.seed))
        by_allclose = any(allclose_fails(device, entry, context.seed) for entry in shapes)
        verdicts.append(Verdict(kind, f"{op}: {kind}", bool(alarm), by_allclose, alarm))
    return verdicts
