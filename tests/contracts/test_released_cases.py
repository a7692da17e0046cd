"""A released case keeps its id, its description and its data."""

import json
from pathlib import Path

import digests
import pytest

from opconform.harness.run.kept_cases import kept_cases

PINNED = json.loads((Path(__file__).parent / "b9cd495/digests.json").read_text())


def released(suite, op):
    return [case for case in kept_cases(suite, [op]) if case.revision == 1]


@pytest.mark.parametrize("op", PINNED)
def test_cases_keep_their_ids_and_data(op):
    for suite in ("smoke", "bench"):
        assert digests.of_descriptions(released(suite, op)) == PINNED[op][suite]
    standard = released("standard", op)
    assert digests.of_descriptions(standard) == PINNED[op]["standard"]
    assert digests.of_data(standard) == PINNED[op]["data"]


@pytest.mark.slow
@pytest.mark.parametrize("op", PINNED)
def test_full_suite_keeps_its_cases(op):
    assert digests.of_descriptions(released("full", op)) == PINNED[op]["full"]
