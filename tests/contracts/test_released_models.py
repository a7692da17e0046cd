"""A node that a release covered keeps its case's id, meaning and data."""

import json
from pathlib import Path

import model_cases
import pytest

MODELS = Path(__file__).parent / "b9cd495/models"


def test_nodes_keep_their_cases():
    pytest.importorskip("onnx")
    pytest.importorskip("ai_edge_litert")
    pinned = json.loads((MODELS / "cases.json").read_text())
    cases = [
        case for name in ("exported.onnx", "converted.tflite") for case in model_cases.cases_of(MODELS / name)
    ]
    now = {case.id: model_cases.meaning(case) for case in cases if case.revision == 1}
    assert now.keys() == pinned.keys()
    for name, then in pinned.items():
        assert then.items() <= now[name].items(), name  # an operator may have gained attributes
