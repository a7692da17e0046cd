"""Judges one case on one device."""

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from msgspec import structs

from opconform.impl.device import Kernel
from opconform.impl.errors import BuildError, DeviceDied, KernelFailed, Lacking, Unsupported
from opconform.reference import Invalid, Operator, Problem, Rejected
from opconform.reference.features import LATER_DTYPES
from opconform.reference.operator import Arrays, work
from opconform.reference.operators import find
from opconform.reference.variance import judging_a_node
from opconform.reports.record.record import LACKING, UNCONSTRAINED, Outcome, Result
from opconform.reports.render.text import printable
from opconform.suites import Case
from opconform.suites.case import ArrayFile
from opconform.suites.data import input_values
from opconform.suites.files import as_json
from opconform.suites.literals import given_values

from . import mismatches
from .context import Context
from .launch import Fault, GuardedLaunch
from .memory import estimate, is_out_of_memory, size_text

LAUNCHES = 2
MAX_MESSAGE = 2000


class CaseError(Exception):
    """The case or the harness is at fault, not the kernel."""


def _dtypes(operator: Operator, case: Case) -> tuple[str, ...]:
    """What the case chose: the dtypes of its data, of its indices unless they are s32, and of its output."""
    data, indices = [], []
    for name in operator.signature(case.inputs):
        declared = operator.declared_name(name)
        if name not in case.inputs:
            continue
        if declared in operator.typed_inputs:
            data.append(case.inputs[name].dtype or "")
        elif declared in operator.index_inputs and case.inputs[name].dtype in LATER_DTYPES:
            indices.append(case.inputs[name].dtype or "")
    dtypes = (data or [next(iter(case.inputs.values())).dtype or ""]) + indices
    if operator.chosen_output == "type":
        output = case.outputs.get("output")
        dtypes.append(output.dtype if output and output.dtype else dtypes[0])
    return tuple(dtypes)


def blank_result(device: str, case: Case, status: Outcome, kind: str = "", message: str = "") -> Result:
    """What can be said of a case without running it."""
    operator = find(case.op)
    main = case.inputs.get(operator.main_input) or next(iter(case.inputs.values()))
    return Result(
        device=device,
        case=case.id,
        status=status,
        kind=kind,
        message=printable(message[:MAX_MESSAGE]),
        invalid=case.invalid,
        dtypes=_dtypes(operator, case),
        shape=main.shape or (),
        definition=as_json(case) if status in ("fail", "crash", "timeout") else None,
        revision=case.revision,
    )


def _microseconds(seconds: float) -> float:
    return round(max(seconds, 0) * 1e6, 2)


class Check:
    """After `run`, `kernel` and `launches` are there for whoever wants to time or inspect them."""

    def __init__(self, context: Context, case: Case, launches: int = LAUNCHES) -> None:
        self.case = case
        self.kernel: Kernel
        self.launches: list[GuardedLaunch] = []
        self._context = context
        self._device = context.device
        self._launch_count = launches
        self._compile_seconds = 0.0

    def run(self) -> Result:
        is_recorded = any(isinstance(tensor.values, ArrayFile) for tensor in self.case.inputs.values())
        try:
            with judging_a_node() if is_recorded else nullcontext():
                self._judge()
        except Lacking as error:
            return self._result("skip", LACKING, str(error))
        except Unsupported as error:
            return self._result("skip", "unsupported", str(error) or "the kernel does not support it")
        except CaseError as error:
            return self._result("error", "case", str(error))
        except Fault as fault:
            in_first = len(self.launches) <= 1 or fault is self.launches[0].later_fault
            message = fault.message if in_first else f"second launch: {fault.message}"
            result = self._result("fail", fault.kind, message)
            result.revision = max(result.revision, fault.revision)
            return structs.replace(result, wrong=fault.wrong, examples=fault.examples, picture=fault.picture)
        except BuildError as error:
            result = self._result("fail", "build", "the kernel does not build")
            return structs.replace(result, examples=(printable(str(error)),))
        except KernelFailed as error:
            return self._result("fail", "exception", f"the kernel failed: {error}")
        except DeviceDied:
            raise  # its worker must end too
        except (Exception, SystemExit) as error:
            return self._result_of_exception(error)
        if self.launches and all(launch.checks_nothing for launch in self.launches):
            return self._result("skip", UNCONSTRAINED, "its reference accepts any value in every element")
        return self._with_figures(self._result("pass"))

    def _result(self, status: Outcome, kind: str = "", message: str = "") -> Result:
        return blank_result(self._device.name, self.case, status, kind, message)

    def _result_of_exception(self, error: BaseException) -> Result:
        cause = f"{type(error).__name__}: {error}"
        if is_out_of_memory(cause):
            return self._result("error", "memory", f"out of memory; lower --jobs or --max-memory ({error})")
        frames = traceback.extract_tb(error.__traceback__)
        # A plug-in's own line says more than one deep within a library.
        place = next((f for f in reversed(frames) if "-packages/" not in f.filename), frames[-1])
        words = f"{cause} ({Path(place.filename).name}, line {place.lineno})"
        if not self._device_answers():
            return self._result("crash", "context", f"the device's context did not survive: {words}")
        return self._result("fail", "exception", words)

    def _device_answers(self) -> bool:
        """After a bad access, a GPU fails every later call of the process."""
        try:
            self._device.allocate(np.zeros(4, "u1")).read()
        except Exception:
            return False
        return True

    def _judge(self) -> None:
        problem, broken_rule = self.case.resolve()
        if broken_rule:
            return self._expect_refusal(problem, broken_rule)
        self._configure(problem)
        for number in range(self._launch_count):
            if self.launches:
                self.launches[-1].release()
            launch = self._set_up(number)
            if number == 0:
                self._hold_case_to_reference(launch)
            if launch.broken_rule and self.kernel.conventions.trusted_indices:
                raise Unsupported("the device declares that it trusts its indices")
            self.launches.append(launch)
            launch.run()
        if faults := [launch.later_fault for launch in self.launches if launch.later_fault]:
            raise faults[0]
        return None

    def _set_up(self, number: int) -> GuardedLaunch:
        try:
            return self._launch(number)
        except (Unsupported, MemoryError, DeviceDied):
            raise
        except Exception as error:
            if is_out_of_memory(str(error)):
                raise
            raise CaseError(f"its data or its reference failed: {type(error).__name__}: {error}") from error

    def _launch(self, number: int) -> GuardedLaunch:
        return GuardedLaunch(self._device, self.kernel, self._values(self.kernel.problem, number), number)

    def _configure(self, problem: Problem) -> None:
        self._require_memory(problem)  # before `configure`, which may allocate scratch memory
        start = time.perf_counter()
        try:
            self.kernel = self._device.configure(problem)
            if self.kernel.problem is not problem:  # its needs have padded the tensors
                self._require_memory(self.kernel.problem)
            self.kernel.prepare()
        except (Invalid, Rejected) as error:
            raise Fault("rejected", f"a valid case was rejected: {error}") from None
        self._compile_seconds = time.perf_counter() - start

    def _require_memory(self, problem: Problem) -> None:
        needed = estimate(problem)
        if needed > self._context.max_memory:
            raise Unsupported(f"it needs about {size_text(needed)}, which is past --max-memory")
        on_device = self._launch_count * sum(tensor.span for tensor in problem.tensors.values())
        if self._device.memory and on_device > self._device.memory:
            sizes = f"{size_text(on_device)}, and {size_text(self._device.memory)} are free"
            raise Unsupported(f"it is too large for the target: its tensors take {sizes}")

    def _values(self, problem: Problem, launch: int) -> Arrays:
        return input_values(self.case, problem, self._context.seed, launch)

    def _expect_refusal(self, problem: Problem, broken_rule: str) -> None:
        if not self.case.invalid:
            raise CaseError(f"the case is invalid: {broken_rule}")
        try:
            self._device.validate(problem)
        except (Invalid, Rejected):
            return
        raise Fault("accepted", f"an invalid case was accepted: {broken_rule}")

    def _hold_case_to_reference(self, launch: GuardedLaunch) -> None:
        if launch.broken_rule and not self.case.invalid:
            raise CaseError(f"the case is invalid: {launch.broken_rule}")
        if self.case.invalid and not launch.broken_rule:
            raise CaseError("the case is marked invalid, but breaks no rule")
        stating = {name: tensor for name, tensor in self.case.outputs.items() if tensor.values is not None}
        if not stating or self.case.invalid:
            return
        # What a case states is held against the default meaning, whatever this device declares.
        expected = launch.default_expectation()
        for name, tensor in stating.items():
            stated = given_values(tensor, launch.problem[name])
            wrong = mismatches.wrong_elements(expected[name], stated)
            if wrong is not None:
                first = mismatches.examples(launch.problem, launch.x, name, expected[name], stated, wrong)[0]
                shown = first.replace(", got ", ", stated ")
                raise CaseError(
                    f"{wrong.sum()} of the case's own values disagree with the reference; {shown}"
                )

    def _with_figures(self, result: Result) -> Result:
        if self.case.invalid:
            return result
        first, last = self.launches[0], self.launches[-1]
        # A driver that compiles at the first launch shows as that launch's extra overhead.
        late_compile_seconds = max(first.overhead_seconds - last.overhead_seconds, 0)
        result.time_us = _microseconds(last.seconds)
        result.compile_us = _microseconds(self._compile_seconds + late_compile_seconds)
        result.transfer_us = _microseconds(last.transfer_seconds)
        result.launch_us = _microseconds(last.overhead_seconds)
        result.work = tuple(work(find(self.case.op), last.problem))  # type: ignore[assignment]
        used = [launch.range_used for launch in self.launches if launch.range_used is not None]
        result.range_used = max(used, default=None)
        result.constrained = max(launch.constrained for launch in self.launches)
        result.unspecified = sum(launch.unspecified for launch in self.launches)
        result.tuning = self.kernel.variant
        return result


def check_case(context: Context, case: Case) -> Result:
    return Check(context, case).run()


def is_uneventful(result: Result) -> bool:
    return result.status in ("pass", "skip")


def check_while_uneventful(context: Context, cases: Sequence[Case]) -> Iterator[Result]:
    for case in cases:
        result = check_case(context, case)
        yield result
        if not is_uneventful(result):
            return
