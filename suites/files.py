"""Reads and writes case files."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from opconform.reference import Operator
from opconform.reference.dtypes import dtype_named
from opconform.reference.errors import BadInput, unknown
from opconform.reference.operators import find

from .case import ArrayFile, Case, CaseTensor
from .literals import given_values, spell
from .patterns import PATTERNS

FORMAT = 1
MAX_FILE_BYTES = 64 << 20
MAX_EXTENT = 2**40
_CASE_FIELDS = [field for field in Case.__struct_fields__ if field != "revision"]


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1) if path.stat().st_size <= limit else None  # a pipe has no size
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    if text is None or len(text) > limit:
        raise BadInput(f"{path}: larger than the limit of {limit >> 20} MiB")
    return text


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, BadInput) as error:
        raise BadInput(f"{place}: {error}") from None


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} appears twice in one object")
    return dict(pairs)


def _whole(digits: str) -> int | float:
    """`-0` keeps its sign, which some operators must too."""
    return -0.0 if digits == "-0" else int(digits)


def _check_keys(kind: str, raw: Any, known: Iterable[str]) -> None:
    if not isinstance(raw, dict):
        raise ValueError("expected an object, in braces")
    if strangers := raw.keys() - set(known):
        raise ValueError(unknown(kind, min(strangers), known))


def _without_nulls(raw: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in raw.items() if value is not None}


def _tensor(raw: Any, is_input: bool, folder: Path) -> CaseTensor:
    _check_keys("field", raw, CaseTensor.__struct_fields__)
    tensor = msgspec.convert(_without_nulls(raw), CaseTensor, strict=False)
    if is_input and (tensor.dtype is None or tensor.shape is None):
        raise ValueError("an input needs a dtype and a shape")
    if max((*map(abs, tensor.shape or ()), tensor.offset, tensor.row_padding)) > MAX_EXTENT:
        raise ValueError("an extent, offset or padding is past the limit of 2^40")
    if isinstance(tensor.values, ArrayFile):
        located = ArrayFile(str((folder / tensor.values.file).absolute()), tensor.values.sha256)
        tensor = msgspec.structs.replace(tensor, values=located)
    return msgspec.structs.replace(tensor, dtype=None if tensor.dtype is None else dtype_named(tensor.dtype))


def _tensor_names(operator: Operator, side: str, given: Any) -> Iterable[str]:
    """Those that a case may give."""
    names = list(given) if isinstance(given, dict) else []
    if side == "inputs":
        return operator.signature([*names, *operator.optional_inputs])
    return operator.outputs or names


def parse_case(raw: Any, folder: Path = Path()) -> Case:
    """Array files are looked for in `folder`. Raises `ValueError` or `BadInput`."""
    _check_keys("field", raw, _CASE_FIELDS)
    raw = _without_nulls(raw)
    case = msgspec.convert(raw | {"inputs": {}, "outputs": {}}, Case, strict=False)
    # The name decides the id and so the data, which must not depend on what cannot be seen.
    case = msgspec.structs.replace(case, name=unicodedata.normalize("NFC", case.name.strip()))
    if not case.name:
        raise ValueError("the name is empty")
    operator = find(case.op)
    for side, tensors in (("inputs", case.inputs), ("outputs", case.outputs)):
        described = raw.get(side, {})
        with _at(side):
            _check_keys(side.removesuffix("s"), described, _tensor_names(operator, side, described))
        for name, tensor in described.items():
            with _at(f"{side}.{name}"):
                tensors[name] = _tensor(tensor, side == "inputs", folder)
    require_sound(case)
    return case


def require_sound(case: Case) -> None:
    if missing := find(case.op).signature(case.inputs).keys() - case.inputs.keys():
        raise ValueError(f"the input {min(missing)!r} is missing")
    if case.data.partition("=")[0] not in PATTERNS:
        raise ValueError(unknown("data pattern", case.data, PATTERNS))
    problem, broken_rule = case.resolve()
    if broken_rule and not case.invalid:
        raise ValueError(f'{broken_rule} (a case that must be rejected has "invalid": true)')
    for name, output in problem.outputs.items():
        if max(output.shape, default=0) > MAX_EXTENT:
            raise ValueError(f"{name} would have an extent past the limit of 2^40")
    for name, tensor in (case.inputs | case.outputs).items():
        if tensor.values is not None and not broken_rule:
            with _at(name):
                given_values(tensor, problem[name])


def read_cases(path: Path) -> list[Case]:
    text = read_text(path)
    with _at(path):
        try:
            document = json.loads(text, object_pairs_hook=_no_repeats, parse_constant=str, parse_int=_whole)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
        except RecursionError:
            raise ValueError("nested too deeply") from None
        _check_keys("field", document, ("format", "cases"))
        if document.get("format") not in (FORMAT, str(FORMAT)):
            raise ValueError(f'this version reads "format": {FORMAT}, not {document.get("format")!r}')
        if not isinstance(document.get("cases"), list):
            raise ValueError('"cases" must be a list')
        cases = []
        for number, raw in enumerate(document["cases"], 1):
            name = raw.get("name") if isinstance(raw, dict) else None
            with _at(f"case {number} ({name})" if name else f"case {number}"):
                cases.append(parse_case(raw, path.parent))
        return cases


def as_json(case: Case) -> dict[str, Any]:
    """As a case file has it. JSON has no NaN or infinity, so those become words."""
    text = json.dumps(msgspec.to_builtins(msgspec.structs.replace(case, revision=1)))
    plain: dict[str, Any] = json.loads(text, parse_constant=lambda word: str(float(word)))
    return plain


def write_cases(path: Path, cases: Iterable[Case]) -> None:
    lines = ",\n".join(f"  {json.dumps(as_json(case))}" for case in cases)
    path.write_text(f'{{"format": {FORMAT}, "cases": [\n{lines}\n]}}\n')


def _without_files(case: Case, stand_in: Callable[[str, CaseTensor], Any]) -> Case:
    tensors = case.inputs | case.outputs
    changed = {
        name: msgspec.structs.replace(tensor, values=stand_in(name, tensor))
        for name, tensor in tensors.items()
        if isinstance(tensor.values, ArrayFile)
    }
    if not changed:
        return case
    tensors |= changed
    inputs, outputs = ({name: tensors[name] for name in side} for side in (case.inputs, case.outputs))
    return msgspec.structs.replace(case, inputs=inputs, outputs=outputs)


def inlined(case: Case) -> Case:
    """With the values of its array files spelt out, for a machine that does not have them."""

    def literals(name: str, tensor: CaseTensor) -> Any:
        problem, broken_rule = case.resolve()
        return None if broken_rule else spell(given_values(tensor, problem[name]))

    return _without_files(case, literals)


def digest(cases: Iterable[Case]) -> str:
    """The same on every machine, wherever array files lie."""

    def only_hash(name: str, tensor: CaseTensor) -> Any:
        assert isinstance(tensor.values, ArrayFile)
        return tensor.values.sha256

    portable = [_without_files(case, only_hash) for case in cases]
    return hashlib.sha256(msgspec.json.encode(portable)).hexdigest()[:16]
