"""Prints what pins the cases of a release. Run it there, and keep the output as COMMIT/digests.json."""

import hashlib
import json

from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values
from opconform.suites.files import as_json

SUITES = ("smoke", "standard", "full", "bench")
SEED = 1


def of_descriptions(cases):
    digest = hashlib.sha256()
    for case in sorted(cases, key=lambda case: case.id):
        digest.update(json.dumps([case.id, as_json(case)], sort_keys=True).encode())
    return f"{len(cases)} cases, {digest.hexdigest()[:16]}"


def of_data(cases):
    """The input values of both launches."""
    digest = hashlib.sha256()
    for case in sorted(cases, key=lambda case: case.id):
        problem, broken_rule = case.resolve()
        for launch in () if broken_rule else (0, 1):
            for values in input_values(case, problem, SEED, launch).values():
                digest.update(values.tobytes())
    return digest.hexdigest()[:16]


def digests(op):
    cases = {suite: built_in(suite, [op]) for suite in SUITES}
    return {suite: of_descriptions(cases[suite]) for suite in SUITES} | {"data": of_data(cases["standard"])}


if __name__ == "__main__":
    print(json.dumps({op: digests(op) for op in OPERATORS}, indent=1))
