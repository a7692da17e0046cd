"""One launch of a configured kernel, with every check on what it did."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opconform.impl.device import Buffer, Device, Kernel, Needs, Packing
from opconform.reference import Conventions, Expected, Rejected, Tensor
from opconform.reference.dtypes import Array, bits
from opconform.reference.operator import Arrays, expect
from opconform.reference.operators import find

from . import mismatches, places
from .guards import Guarded, poison_for
from .hints import hint
from .placement import place

MOST_STRAY_BYTES = 1 << 16  # that are counted
MOST_REPORT_LINES = 8
SCRATCH_GUARD_REVISION = 2
Expectations = dict[Conventions, dict[str, Expected]]


@dataclass
class Fault(Exception):
    """The kernel is wrong."""

    kind: str
    message: str
    wrong: int = 0
    examples: tuple[str, ...] = ()
    picture: tuple[str, ...] = ()
    revision: int = 1  # of the check that found it


class GuardedLaunch:
    """Launch `number` of a case, on the input values `x`. `expected` is None if they must be rejected.

    Launches of other kernels on the same values may share what is `known` of their results.
    """

    def __init__(
        self, device: Device, kernel: Kernel, x: Arrays, number: int, known: Expectations | None = None
    ) -> None:
        self._device = device
        self._kernel = kernel
        self.problem = kernel.problem
        self.x = x
        self.expected: dict[str, Expected] | None = None
        self.broken_rule = ""
        self.range_used: float | None = None
        # Of a later revision's check. It is held back, since an older check may yet fail the next launch.
        self.later_fault: Fault | None = None
        self.checks_nothing = False
        self.unspecified = 0  # elements
        self.constrained = 1.0
        known = {} if known is None else known
        try:
            self.expected = known.get(kernel.conventions) or self._expectation(kernel.conventions)
            known[kernel.conventions] = self.expected
        except Rejected as error:
            self.broken_rule = str(error)
        poisons = {name: poison_for(wanted) for name, wanted in (self.expected or {}).items()}
        start = time.perf_counter()
        self.tensors = place(device, kernel, x, poisons, number)
        self.transfer_seconds = time.perf_counter() - start
        # Never fenced: a crash could not be held back as `later_fault` is.
        self.scratch = {
            name: Guarded(device, memory.tensor, Needs(), memory.contents, is_output=True, launch=0)
            for name, memory in kernel.scratch_memory().items()
        }

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {name: guarded.buffer for name, guarded in (self.tensors | self.scratch).items()}

    def run(self) -> None:
        """Raises `Fault`."""
        try:
            self.launch = self._kernel.bind(self.buffers)
            start = time.perf_counter()
            self.seconds = self.launch.run()
            self.overhead_seconds = time.perf_counter() - start - self.seconds
            self.launch.finish()
        except Rejected as error:
            if not self.broken_rule:
                raise Fault("rejected", f"valid values were rejected: {error}") from None
        else:
            if self.broken_rule:
                raise Fault("accepted", f"values that must be rejected were accepted: {self.broken_rule}")
        if report := self._device.complaints():
            headline, *lines = (line.strip() for line in report.splitlines() if line.strip())
            raise Fault(
                "driver-report", f"the driver reports: {headline}", examples=tuple(lines[:MOST_REPORT_LINES])
            )
        self._inspect()
        self._inspect_scratch()

    def release(self) -> None:
        """Free the host's copies. The buffers stay, so that the next launch cannot get their addresses."""
        self._kept = self.buffers
        self.tensors = {}
        self.scratch = {}
        self.x = {}
        self.expected = None

    def default_expectation(self) -> dict[str, Expected]:
        return self._expectation(Conventions())

    def _expectation(self, conventions: Conventions) -> dict[str, Expected]:
        return expect(find(self.problem.op), self.problem, self.x, conventions)

    def _images(self, guarded: dict[str, Guarded]) -> dict[str, Array]:
        return dict(zip(guarded, self._device.read([one.buffer for one in guarded.values()]), strict=True))

    def _inspect(self) -> None:
        start = time.perf_counter()
        images = self._images(self.tensors)
        self.transfer_seconds += time.perf_counter() - start
        padding_faults: list[Fault] = []
        for name, tensor in self.tensors.items():
            is_input = name not in self.problem.outputs
            if not is_input and name in self._kernel.packings:
                padding_faults += _padding_faults(name, self._kernel.packings[name], tensor, images[name])
            changed = tensor.changes(images[name]) if is_input else tensor.strays(images[name])
            if changed.size:
                raise _stray_writes(name, tensor, changed, is_input)
        for name, wanted in (self.expected or {}).items():
            got = self.tensors[name].view(images[name])
            if name in self._kernel.packings:
                got = self._kernel.packings[name].unpack(got)
            wrong = mismatches.wrong_elements(wanted, got)
            if wrong is not None:
                raise self._wrong_values(name, wanted, got, wrong)
            self.range_used = mismatches.range_used(wanted, got) or self.range_used
            self.constrained = min(self.constrained, mismatches.constrained_share(wanted))
            for check in wanted.later:
                if complaint := check.complaint(got):
                    message = f"{check.kind}: of the elements of {name}, {complaint}"
                    self.later_fault = Fault(check.kind, message, revision=check.revision)
        if padding_faults and self.expected:  # after the values, which say more
            raise padding_faults[0]
        outputs = (self.expected or {}).values()
        self.unspecified = sum(map(mismatches.unspecified_count, outputs))
        self.checks_nothing = 0 < self.unspecified == sum(wanted.low.size for wanted in outputs)

    def _inspect_scratch(self) -> None:
        for name, image in self._images(self.scratch).items():
            changed = self.scratch[name].strays(image)
            if changed.size:
                self.later_fault = _writes_outside_scratch(name, self.scratch[name].tensor, changed)
                return

    def _wrong_values(self, name: str, wanted: Expected, got: Array, wrong: Array) -> Fault:
        count = int(wrong.sum())
        # A byte can equal its poison by chance, so only all of them together count as unwritten.
        untouched = bool((bits(got) == bits(poison_for(wanted)))[wrong].all())
        kind, state = ("unwritten", "still hold their poison") if untouched else ("values", "are wrong")
        message = f"{kind}: {count} of {got.size} elements of {name} {state}"
        if count < got.size and (where := places.place(wrong, mismatches.axis_nouns(self.problem, got.ndim))):
            message += f", {where}"
        if not untouched and (change := hint(self.problem, self.x, self._kernel.conventions, {name: got})):
            message += f"; all would be right under the convention {change}"
        lines = mismatches.examples(self.problem, self.x, name, wanted, got, wrong)
        return Fault(kind, message, count, lines, mismatches.picture(wrong))


def _padding_faults(name: str, packing: Packing, guarded: Guarded, image: Array) -> Iterator[Fault]:
    unused, got = packing.parts[name].unused, guarded.view(image)
    if unused is None or packing.padding == "poison":
        return
    is_zero = packing.padding == "zero"
    wrong = unused & (got != 0 if is_zero else bits(got) != bits(guarded.uploaded))
    if count := int(wrong.sum()):
        message = (
            f"padding: {count} unused elements of {name} {'are not zero' if is_zero else 'were written'}"
        )
        first = np.argwhere(wrong)[: mismatches.EXAMPLES].tolist()
        lines = tuple(f"{name}, as it is stored, {index}: got {got[tuple(index)]}" for index in first)
        yield Fault("padding", message, count, lines)


def _stray_writes(name: str, guarded: Guarded, offsets: Array, is_input: bool) -> Fault:
    tensor = guarded.tensor
    elements = sorted(set((offsets[:MOST_STRAY_BYTES] // tensor.itemsize - tensor.offset).tolist()))
    end = tensor.span // tensor.itemsize - tensor.offset

    def position(element: int) -> str:
        if element < 0:
            return f"{-element} before its start"
        if element >= end:
            return f"{element - end + 1} past its end"
        row, column = divmod(element, tensor.width + tensor.row_padding)
        if column >= tensor.width:
            return f"row {row}, column {column} (row padding)"
        return f"row {row}, column {column}"

    if is_input:
        kind, what = "input", f"in or around the input {name} changed"
    elif elements[0] < 0 or elements[-1] >= end:
        kind, what = "guard", f"outside {name} were written"
    else:
        kind, what = "padding", f"in the row padding of {name} were written"
    lines = tuple(f"{name}: {position(element)}" for element in elements[: mismatches.EXAMPLES])
    return Fault(kind, f"{kind}: {len(elements)} elements {what}", len(elements), lines)


def _writes_outside_scratch(name: str, tensor: Tensor, offsets: Array) -> Fault:
    def position(byte: int) -> str:
        return f"{-byte} before its start" if byte < 0 else f"{byte - tensor.size + 1} past its end"

    message = f"guard: {offsets.size} bytes outside a scratch buffer of {tensor.size} bytes were written"
    first = offsets[: mismatches.EXAMPLES] - tensor.offset
    lines = tuple(f"{name.lstrip('#')}: {position(byte)}" for byte in first.tolist())
    return Fault("guard", message, offsets.size, lines, revision=SCRATCH_GUARD_REVISION)
