"""Runs the standard suite on planted faults and on correct kernels, inside a worker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from opconform.impl.device import Device
from opconform.reference import Conventions, Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import FLOAT
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.reference.operators.quantized_products import Quantizable
from opconform.reports.record.record import Result
from opconform.suites import Case
from opconform.suites.data import input_values
from opconform.suites.draws import Draws

from ..check.check import check_case
from ..check.context import Context
from ..check.guards import Guarded
from ..run.kept_cases import kept_cases
from .faults import faults
from .faults.planting import Planted, typed_input
from .kernels import narrow
from .kernels.device import FunctionDevice, using
from .kernels.methods import PLAIN, Method
from .kernels.operators import right_methods
from .shared_case import SharedCase

T = TypeVar("T")
# The usual test, with which the harness is compared.
ALLCLOSE_SHAPES = 5
ALLCLOSE_TOLERANCE = 1e-3
ALLCLOSE_ELEMENTS = 20_000
FIXED_COST = 3000  # of checking a case, in elements that take as long


class Verdict(NamedTuple):
    """On one kernel. `note` says which case failed it and how, or why none did."""

    kind: str
    name: str
    failed: bool
    allclose_failed: bool
    note: str


class Entry(NamedTuple):
    """A case, with what is needed to choose among cases."""

    case: Case
    problem: Problem
    dtype: str  # of the input that tells the operator's kernels apart
    dense: bool
    size: int  # the elements of all its tensors


@cache
def entries(op: str) -> list[Entry]:
    """The standard suite's cases that reach a kernel, smallest first."""
    found = []
    for case in kept_cases("standard", [op]):
        problem, broken_rule = case.resolve()
        if not broken_rule:
            tensors = problem.tensors.values()
            dense = all(tensor.dense for tensor in tensors)
            size = sum(tensor.size for tensor in tensors)
            found.append(Entry(case, problem, problem[typed_input(op)].dtype, dense, size))
    return sorted(found, key=lambda entry: entry.size)


def few_shapes(among: Sequence[Entry], draws: Draws) -> list[Entry]:
    """Cases such as the usual test would have."""
    valid = [entry for entry in among if not entry.case.invalid]
    usual = [entry for entry in valid if entry.dense and 8 < entry.size < ALLCLOSE_ELEMENTS]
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


def _name(op: str, fault: Planted) -> str:
    kernel = f"{op} {fault.dtype}" if fault.dtype else op
    return f"{kernel}: {fault.kind} ({fault.detail})" if fault.detail else f"{kernel}: {fault.kind}"


def _is_accepted(result: Result, declared: Conventions) -> bool:
    """A case is a skip where a rule's left shift, or a sum in f16, may overflow in every element."""
    return result.status == "pass" or (result.status == "skip" and declared != PLAIN.conventions)


def _telling_order(cases: Sequence[Entry], draws: Draws) -> list[Entry]:
    """Cheap cases tend to come first, but not strictly: a fault that needs a size would meet all below it."""
    costs = np.array([FIXED_COST + entry.size for entry in cases])
    return [cases[i] for i in np.argsort(costs * draws.uniform(len(cases)))]


def judge_fault(context: Context, op: str, fault: Planted, cases: Sequence[Entry]) -> Verdict:
    name = _name(op, fault)
    taken = [entry for entry in cases if fault.dtype in ("", entry.dtype) and (entry.dense or fault.layout)]
    device = FunctionDevice(fault.body)
    # Where `when` does not hold the kernel is correct, so those cases need not run.
    shapes = [entry for entry in few_shapes(taken, Draws(name, context.seed)) if fault.when(entry.problem)]
    by_allclose = any(allclose_fails(device, entry, context.seed) for entry in shapes)

    context = replace(context, device=FunctionDevice(fault.body, fault.declared))  # with nothing kept
    reaching = [entry for entry in taken if fault.when(entry.problem)]
    note = ""
    for entry in _telling_order(reaching, Draws(name, "order", context.seed)):
        result = check_case(context, entry.case)
        if _is_accepted(result, fault.declared):
            continue
        note = f"{result.case}: {result.message}"
        # A kernel that raises is broken in another way than the planted one.
        if result.status == "fail" and result.kind != "exception":
            return Verdict(fault.kind, name, True, by_allclose, note)
    note = note or f"it passes all {len(reaching)} cases that reach it"
    return Verdict(fault.kind, name, False, by_allclose, note)


def _sample(items: Sequence[T], every: int, *key: object) -> list[T]:
    """One in `every`, drawn by `key`, in their order."""
    return [items[i] for i in sorted(Draws(*key).permutation(len(items))[::every])]


def judge_faults(context: Context, op: str, every: int) -> list[Verdict]:
    sample = _sample(faults(op), every, op, context.seed)
    return [judge_fault(context, op, fault, entries(op)) for fault in sample]


def _tells_apart(method: Method, p: Problem) -> bool:
    """Whether the method takes the problem, and can differ there from the plain one."""
    if method.arithmetic != "f32":
        return narrow.takes(p, method)
    if method.requantize != "nearest" or (method is not PLAIN and p.op == "cast"):
        return bool(p["output"].scale)
    # Products of codes are summed exactly.
    return method is PLAIN or not isinstance(find(p.op), Quantizable) or p["output"].dtype in FLOAT


def judge_correct(context: Context, op: str, every: int) -> list[Verdict]:
    """A case goes to all kernels in turn, which share its data and references. So their samples overlap."""
    cases, methods = entries(op), right_methods(op)
    order = Draws(op, "correct", context.seed).permutation(len(cases)).tolist()
    devices = {kind: FunctionDevice(using(method), method.conventions) for kind, method in methods.items()}
    samples = {}
    for kind, method in methods.items():
        taken = [i for i in order if _tells_apart(method, cases[i].problem)]
        samples[kind] = set(taken[: ceil_div(len(taken), every)])

    alarms: dict[str, str] = {}
    for i, entry in enumerate(cases):
        shared = SharedCase(entry.case)
        for kind, method in methods.items():
            if i in samples[kind] and kind not in alarms:
                result = shared.check(replace(context, device=devices[kind]))
                if not _is_accepted(result, method.conventions):
                    alarms[kind] = f"{result.case}: {result.message}"

    def verdict(kind: str) -> Verdict:
        shapes = few_shapes([cases[i] for i in sorted(samples[kind])], Draws(op, kind, context.seed))
        by_allclose = any(allclose_fails(devices[kind], entry, context.seed) for entry in shapes)
        return Verdict(kind, f"{op}: {kind}", kind in alarms, by_allclose, alarms.get(kind, ""))

    return [verdict(kind) for kind in methods]
