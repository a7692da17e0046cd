"""Judges one case on one device."""

import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opconform.impl.device import Device, Kernel
from opconform.impl.errors import BuildError, Unsupported
from opconform.reference import Invalid, Problem, Rejected
from opconform.reference.operator import Arrays, work
from opconform.reference.operators import find
from opconform.reports.record import Outcome, Result
from opconform.reports.text import printable
from opconform.suites import Case
from opconform.suites.data import input_values
from opconform.suites.files import as_json
from opconform.suites.literals import parse

from . import mismatches
from .guards import honouring
from .memory import estimate, is_out_of_memory, size_text
from .trial import Fault, Trial

LAUNCHES = 2
MAX_MESSAGE = 2000


class CaseError(Exception):
    """The case or the harness is at fault, not the kernel."""


@dataclass
class Context:
    """What a worker keeps between calls."""

    device: Device
    seed: int
    max_memory: int
    held: dict[str, Any] = field(default_factory=dict)


def blank_result(device: str, case: Case, status: Outcome, kind: str = "", message: str = "") -> Result:
    """What can be said of a case without running it."""
    operator = find(case.op)
    chosen = [case.inputs[name] for name, allowed in operator.inputs.items() if len(allowed) > 1]
    chosen = chosen or list(case.inputs.values())[:1]
    if operator.chosen_output == "type":
        chosen.append(case.outputs.get("output", chosen[0]))
    main = case.inputs.get("input") or next(iter(case.inputs.values()))
    return Result(
        device=device,
        case=case.id,
        status=status,
        kind=kind,
        message=printable(message[:MAX_MESSAGE]),
        invalid=case.invalid,
        dtypes=tuple(tensor.dtype or chosen[0].dtype or "" for tensor in chosen),
        shape=main.shape or (),
        definition=as_json(case) if status in ("fail", "crash", "timeout") else None,
    )


class Check:
    """After `run`, `trials` and `kernel` are there for whoever wants to time or export them."""

    def __init__(self, context: Context, case: Case, launches: int = LAUNCHES) -> None:
        self._context, self._device, self.case, self._launches = context, context.device, case, launches
        self.trials: list[Trial] = []
        self.kernel: Kernel
        self._compile_seconds = 0.0

    def run(self) -> Result:
        def outcome(status: Outcome, kind: str = "", message: str = "") -> Result:
            return blank_result(self._device.name, self.case, status, kind, message)

        try:
            self._judge()
        except Unsupported as error:
            return outcome("skip", "unsupported", str(error) or "the kernel does not support it")
        except CaseError as error:
            return outcome("error", "case", str(error))
        except Fault as fault:
            result = outcome("fail", fault.kind, "second launch: " * (len(self.trials) > 1) + fault.message)
            result.wrong, result.examples, result.picture = fault.wrong, fault.examples, fault.picture
            return result
        except BuildError as error:
            result = outcome("fail", "build", "the kernel does not build")
            result.examples = (printable(str(error)),)
            return result
        except (Exception, SystemExit) as error:
            if is_out_of_memory(f"{type(error).__name__}: {error}"):
                return outcome("error", "memory", f"out of memory; lower --jobs or --max-memory ({error})")
            frames = traceback.extract_tb(error.__traceback__)
            # A plug-in's own line says more than one deep within a library.
            place = next((f for f in frames[::-1] if "-packages/" not in f.filename), frames[-1])
            words = f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
            if not self._device_answers():
                return outcome("crash", "context", f"the device's context did not survive: {words}")
            return outcome("fail", "exception", words)
        return self._with_figures(outcome("pass"))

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
        needs = self._device.needs(problem)
        problem = honouring(problem, needs)
        if (needed := estimate(problem)) > self._context.max_memory:
            raise Unsupported(f"it needs about {size_text(needed)}, which is past --max-memory")
        start = time.perf_counter()
        try:
            self.kernel = self._device.configure(problem)
        except (Invalid, Rejected) as error:
            raise Fault("rejected", f"a valid case was rejected: {error}") from None
        self._compile_seconds = time.perf_counter() - start
        for number in range(self._launches):
            try:
                x = self._values(problem, number)
                trial = Trial(self._device, problem, needs, x, number)
            except (Unsupported, MemoryError):
                raise
            except Exception as error:
                if is_out_of_memory(str(error)):
                    raise
                raise CaseError(
                    f"its data or its reference failed: {type(error).__name__}: {error}"
                ) from error
            if not number:
                self._hold_case_to_reference(trial)
            if trial.broken_rule and self._device.conventions(problem.op).trusted_indices:
                raise Unsupported("the device declares that it trusts its indices")
            self.trials.append(trial)
            trial.run(self.kernel)
            if number + 1 < self._launches:
                trial.release()
        return None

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

    def _hold_case_to_reference(self, trial: Trial) -> None:
        if bool(trial.broken_rule) != self.case.invalid:
            raise CaseError(
                f"the case is invalid: {trial.broken_rule}"
                if trial.broken_rule
                else "the case is marked invalid, but breaks no rule"
            )
        given = {name: t.values for name, t in self.case.outputs.items() if t.values is not None}
        if not given or self.case.invalid:
            return
        # What a case states is held against the default meaning, whatever this device declares.
        for name, wanted in trial.default_expectation().items():
            stated = parse(given[name], trial.problem[name]) if name in given else wanted.low
            if (wrong := mismatches.wrong_elements(wanted, stated)) is not None:
                first = mismatches.examples(trial.problem, trial.x, name, wanted, stated, wrong)[0]
                shown = first.replace(", got ", ", stated ")
                raise CaseError(
                    f"{wrong.sum()} of the case's own values disagree with the reference; {shown}"
                )

    def _with_figures(self, result: Result) -> Result:
        if self.case.invalid:
            return result
        last = self.trials[-1]
        # A driver that compiles at the first launch shows as that launch's extra overhead.
        overheads = [trial.wall_seconds - trial.seconds for trial in self.trials]
        seconds = (
            last.seconds,
            self._compile_seconds + max(overheads[0] - overheads[-1], 0),
            last.transfer_seconds,
            overheads[-1],
        )
        result.time_us, result.compile_us, result.transfer_us, result.launch_us = (
            round(max(s, 0) * 1e6, 2) for s in seconds
        )
        result.work = tuple(work(find(self.case.op), last.problem))  # type: ignore[assignment]
        result.range_used = max((t.range_used for t in self.trials if t.range_used is not None), default=None)
        result.tuning = self.kernel.variant
        return result


def check_case(context: Context, case: Case) -> Result:
    return Check(context, case).run()


def is_uneventful(result: Result) -> bool:
    return result.status in ("pass", "skip")


def check_while_uneventful(context: Context, cases: Sequence[Case]) -> Iterator[Result]:
    for case in cases:
        yield (result := check_case(context, case))
        if not is_uneventful(result):
            return
