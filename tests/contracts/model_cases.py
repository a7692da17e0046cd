"""Prints what pins the cases of some models. Run it in a release, and keep the output beside them."""

import json
import sys
from pathlib import Path

import digests

from opconform.suites.models import read_models


def meaning(case):
    problem = case.resolve()[0]
    tensors = {name: [t.dtype, t.shape, t.scale, t.zero_point] for name, t in problem.tensors.items()}
    return json.loads(json.dumps({"data": digests.of_data([case])} | tensors | problem.attrs))


def cases_of(path):
    return read_models([path], {})[0].cases


if __name__ == "__main__":
    cases = [case for path in sys.argv[1:] for case in cases_of(Path(path))]
    print("{\n" + ",\n".join(f' "{case.id}": {json.dumps(meaning(case))}' for case in cases) + "\n}")
