"""Cases from the nodes of .tflite and .onnx models."""

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from opconform.reference.errors import BadInput, install_hint, unknown

from ..case import Case
from .graph import Graph, Node, Uncovered

MAX_MODEL_BYTES = 2 << 30  # neither a flatbuffer nor a protobuf message can be larger
MAX_NAME = 120
# suffix: the module that reads it, and the extra that installs what it needs
FORMATS = {".tflite": ("tflite_file", "litert"), ".onnx": ("onnx_file", "onnx")}


@dataclass
class Model:
    path: Path
    nodes: int
    covered: int = 0
    cases: list[Case] = field(default_factory=list)
    uncovered: dict[str, list[str]] = field(default_factory=dict)  # node names, by the reason


def read_models(paths: Sequence[Path], dims: Mapping[str, int]) -> list[Model]:
    graphs = {path: _read(path, dims) for path in paths}
    symbols = {symbol for graph in graphs.values() for symbol in graph.symbols}
    for name in sorted(dims.keys() - symbols):
        cause = unknown("extent", name, symbols) if symbols else "no extent has a name"
        raise BadInput(f"{', '.join(map(str, graphs))}: --dim {name}: {cause}")
    names: Counter[tuple[str, str]] = Counter()
    return [_model(path, graph, names) for path, graph in graphs.items()]


def _read(path: Path, dims: Mapping[str, int]) -> Graph:
    if path.suffix.lower() not in FORMATS:
        raise BadInput(f"{path}: a model's name must end in {' or '.join(FORMATS)}")
    module, extra = FORMATS[path.suffix.lower()]
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_MODEL_BYTES >> 30} GiB")
        graph: Graph = importlib.import_module(f"{__package__}.{module}").read(path, dims)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except ModuleNotFoundError as error:
        raise BadInput(f"{path}: {error}. {install_hint(extra)}") from None
    return graph


def _cases_of(node: Node, graph: Graph) -> list[Case]:
    if node.kind not in graph.mappings:
        raise Uncovered("no operator matches it")
    try:
        cases = graph.mappings[node.kind](node)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Uncovered(f"its operands or attributes are malformed ({error})") from None
    return cases if isinstance(cases, list) else [cases]


def _model(path: Path, graph: Graph, names: Counter[tuple[str, str]]) -> Model:
    """Nodes that are alike share the case of the first. `names` counts those given out, in all models."""
    model, seen = Model(path, len(graph.nodes)), set()
    for node in graph.nodes:
        try:
            cases = _cases_of(node, graph)
        except Uncovered as reason:
            model.uncovered.setdefault(f"{node.kind}: {reason}", []).append(node.name)
            continue
        model.covered += 1
        for case in cases:
            if (description := msgspec.json.encode(case)) not in seen:
                seen.add(description)
                name = plain = f"{path.stem}/{node.name.strip('/')[:MAX_NAME]}"
                while names[case.op, name]:
                    names[case.op, plain] += 1
                    name = f"{plain}-{names[case.op, plain]}"
                names[case.op, name] += 1
                source = f"{node.kind} node {node.name} of {path.name}"
                model.cases.append(msgspec.structs.replace(case, name=name, source=source))
    return model
