"""One launch of a configured kernel, with every check on what it did."""

import time
from dataclasses import dataclass

from opconform.impl.device import Buffer, Device, Kernel, Needs
from opconform.reference import Conventions, Expected, Problem, Rejected
from opconform.reference.dtypes import Array, bits
from opconform.reference.operator import Arrays, expect
from opconform.reference.operators import find

from . import mismatches
from .guards import Guarded, poison_for


@dataclass
class Fault(Exception):
    """The kernel is wrong."""

    kind: str
    message: str
    wrong: int = 0
    examples: tuple[str, ...] = ()
    picture: tuple[str, ...] = ()


class Trial:
    """`expected` is None if the values must be rejected."""

    def __init__(self, device: Device, problem: Problem, needs: Needs, x: Arrays, number: int) -> None:
        self._device, self.problem, self.x = device, problem, x
        self._conventions = device.conventions(problem.op)
        self.expected: dict[str, Expected] | None = None
        self.broken_rule = ""
        self.range_used: float | None = None
        try:
            self.expected = expect(find(problem.op), problem, x, self._conventions)
        except Rejected as error:
            self.broken_rule = str(error)
        poisons = {name: poison_for(wanted) for name, wanted in (self.expected or {}).items()}
        start = time.perf_counter()
        self.tensors = {
            name: Guarded(
                device, tensor, needs, x[name] if name in x else poisons.get(name, 0), name not in x, number
            )
            for name, tensor in problem.tensors.items()
        }
        self.transfer_seconds = time.perf_counter() - start

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {name: tensor.buffer for name, tensor in self.tensors.items()}

    def run(self, kernel: Kernel) -> None:
        """Raises `Fault`."""
        try:
            self.launch = kernel.bind(self.buffers)
            start = time.perf_counter()
            self.seconds = self.launch.run()
            self.wall_seconds = time.perf_counter() - start
            self.launch.finish()
        except Rejected as error:
            if not self.broken_rule:
                raise Fault("rejected", f"valid values were rejected: {error}") from None
        else:
            if self.broken_rule:
                raise Fault("accepted", f"values that must be rejected were accepted: {self.broken_rule}")
        if report := self._device.complaints():
            headline, *lines = (line.strip() for line in report.splitlines() if line.strip())
            raise Fault("driver-report", f"the driver reports: {headline}", examples=tuple(lines[:8]))
        self._inspect()

    def release(self) -> None:
        """Free the host's copies. The buffers stay, so that the next launch cannot get their addresses."""
        self._kept, self.tensors, self.x, self.expected = self.buffers, {}, {}, None

    def default_expectation(self) -> dict[str, Expected]:
        return expect(find(self.problem.op), self.problem, self.x, Conventions())

    def _inspect(self) -> None:
        start = time.perf_counter()
        images = dict(zip(self.tensors, self._device.read(list(self.buffers.values())), strict=True))
        self.transfer_seconds += time.perf_counter() - start
        for name, tensor in self.tensors.items():
            changed = tensor.changes(images[name]) if name in self.x else tensor.strays(images[name])
            if changed.size:
                raise _stray_writes(name, tensor, changed, name in self.x)
        for name, wanted in (self.expected or {}).items():
            got = self.tensors[name].view(images[name])
            wrong = mismatches.wrong_elements(wanted, got)
            if wrong is not None:
                raise self._wrong_values(name, wanted, got, wrong)
            self.range_used = mismatches.range_used(wanted, got) or self.range_used

    def _wrong_values(self, name: str, wanted: Expected, got: Array, wrong: Array) -> Fault:
        count = int(wrong.sum())
        # A byte can equal its poison by chance, so only all of them together count as unwritten.
        untouched = bool((bits(got) == bits(poison_for(wanted)))[wrong].all())
        kind, state = ("unwritten", "still hold their poison") if untouched else ("values", "are wrong")
        message = f"{kind}: {count} of {got.size} elements of {name} {state}"
        if not untouched and (other := self._fitting_convention(name, got)):
            changes = sorted(set(other.allowances()) - set(self._conventions.allowances())) or [
                "rounding=half_even"
            ]
            message += f"; all would be right under the convention {' with '.join(changes)}"
        lines = mismatches.examples(self.problem, self.x, name, wanted, got, wrong)
        return Fault(kind, message, count, lines, mismatches.picture(wrong))

    def _fitting_convention(self, name: str, got: Array) -> Conventions | None:
        if got.size > 1 << 22:  # each try costs a whole reference
            return None
        for other in self._conventions.neighbours():
            wanted = expect(find(self.problem.op), self.problem, self.x, other)[name]
            if mismatches.wrong_elements(wanted, got) is None:
                return other
        return None


def _stray_writes(name: str, guarded: Guarded, offsets: Array, is_input: bool) -> Fault:
    tensor = guarded.tensor
    elements = sorted(set((offsets[: 1 << 16] // tensor.itemsize - tensor.offset).tolist()))
    end = tensor.span // tensor.itemsize - tensor.offset

    def place(element: int) -> str:
        if element < 0 or element >= end:
            return f"{-element} before its start" if element < 0 else f"{element - end + 1} past its end"
        row, column = divmod(element, tensor.width + tensor.row_padding)
        return f"row {row}, column {column}" + " (row padding)" * (column >= tensor.width)

    if is_input:
        kind, what = "input", f"in or around the input {name} changed"
    elif elements[0] < 0 or elements[-1] >= end:
        kind, what = "guard", f"outside {name} were written"
    else:
        kind, what = "padding", f"in the row padding of {name} were written"
    lines = tuple(f"{name}: {place(element)}" for element in elements[: mismatches.EXAMPLES])
    return Fault(kind, f"{kind}: {len(elements)} elements {what}", len(elements), lines)
