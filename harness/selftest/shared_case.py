"""A case that several kernels are checked on, whose data and references are worked out once."""

from opconform.reference.operator import Arrays
from opconform.reports.record.record import Result
from opconform.suites import Case

from ..check.check import Check
from ..check.context import Context
from ..check.launch import Expectations, GuardedLaunch

_ByLaunch = dict[int, tuple[Arrays, Expectations]]


class _SharingCheck(Check):
    def __init__(self, context: Context, case: Case, shared: _ByLaunch) -> None:
        super().__init__(context, case)
        self._shared = shared

    def _launch(self, number: int) -> GuardedLaunch:
        if number not in self._shared:
            self._shared[number] = self._values(self.kernel.problem, number), {}
        x, known = self._shared[number]
        return GuardedLaunch(self._device, self.kernel, x, number, known)


class SharedCase:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._shared: _ByLaunch = {}

    def check(self, context: Context) -> Result:
        """Every context must have the same seed."""
        return _SharingCheck(context, self._case, self._shared).run()
