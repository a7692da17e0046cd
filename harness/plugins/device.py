"""What a plug-in's host and OpenCL devices share: choosing the kernel for a case."""

from abc import abstractmethod
from collections.abc import Collection, Iterable

from opconform.impl.device import Device, Kernel
from opconform.impl.errors import Unsupported
from opconform.reference import Conventions, Problem

from .arguments import Callback
from .terms import Registration


class PluginKernel(Kernel):
    """One registered function, set up for one problem. None of its code runs before `prepare`."""

    def __init__(self, device: "PluginDevice", problem: Problem, registration: Registration) -> None:
        conventions = device.conventions_of(registration)
        super().__init__(device, problem, needs=registration.needs, conventions=conventions)
        self._registration = registration
        self._validator = device.validators.get(problem.op)

    def prepare(self) -> None:
        if self._validator:
            self._validator.bound(self.problem)()


class PluginDevice(Device):
    registrations: dict[str, list[Registration]]  # by operator, in the order in which they are tried
    validators: dict[str, Callback]

    def _adopt(self, registrations: Iterable[Registration], validators: dict[str, Callback]) -> None:
        self.validators = validators
        self.registrations = {}
        for registration in registrations:
            self.registrations.setdefault(registration.operator.name, []).append(registration)

    @abstractmethod
    def _kernel(self, problem: Problem, registration: Registration) -> PluginKernel: ...

    def operators(self) -> Collection[str]:
        return self.registrations.keys()

    def features(self, op: str) -> Collection[str] | None:
        asked: set[str] = set()
        for registration in self.registrations.get(op, ()):
            if registration.features is None:
                return None
            asked |= registration.features
        return asked

    def conventions_of(self, registration: Registration) -> Conventions:
        return registration.conventions

    def allowances(self, op: str) -> list[str]:
        declared = map(self.conventions_of, self.registrations.get(op, ()))
        return list(dict.fromkeys(word for conventions in declared for word in conventions.allowances()))

    def configure(self, problem: Problem) -> Kernel:
        """The first kernel that handles the problem as it is described, before its needs pad the rows."""
        reasons = []
        for registration in self.registrations.get(problem.op, ()):
            try:
                registration.require_handled(problem)
            except Unsupported as error:
                reasons.append(str(error))
            else:
                return self._kernel(problem, registration)
        raise Unsupported("; ".join(dict.fromkeys(reasons)) or f"the plug-in has no {problem.op}")

    def validate(self, problem: Problem) -> None:
        validator = self.validators.get(problem.op)
        if not validator or problem.op not in self.registrations:
            raise Unsupported("the case is invalid, and the plug-in has no validate")
        unasked = [registration.unasked(problem) for registration in self.registrations[problem.op]]
        if all(unasked):
            raise Unsupported(f"the kernel does not ask for {', '.join(unasked[0])}")
        validator.require_declared(problem)
        validator.bound(problem)()
