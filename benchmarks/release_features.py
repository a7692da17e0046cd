"""`opconform`, without the cases that need a dtype, input or attribute which release b9cd495 lacks.

For timing the standard suite against that release's on like kernels:

python benchmarks/release_features.py run -d cpu
"""

from opconform.harness.cli import main
from opconform.harness.run import selection
from opconform.harness.run.kept_cases import kept_cases
from opconform.reference.operators import operators_with
from opconform.suites import Case

RELEASED = operators_with(revision=1)


def cases_of_released_kernels(suite: str, ops: list[str]) -> list[Case]:
    return [case for case in kept_cases(suite, [op for op in ops if op in RELEASED]) if not case.features()]


if __name__ == "__main__":
    selection.kept_cases = cases_of_released_kernels
    main(prog_name="opconform")
