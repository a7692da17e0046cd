"""Reads and writes case files."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from opconform.reference.dtypes import STORAGE
from opconform.reference.errors import BadInput, unknown
from opconform.reference.operators import find

from .case import Case, CaseTensor
from .literals import parse
from .patterns import PATTERNS

FORMAT = 1
MAX_FILE_BYTES = 64 << 20
MAX_EXTENT = 2**40
_LONG_NAMES = {"float": "f", "fp": "f", "uint": "u", "int": "s", "i": "s"}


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


def dtype_named(name: str) -> str:
    """Also takes `F32`, `float32`, `int8` and the like."""
    short = re.sub(r"^(float|fp|uint|int|i)(?=\d)", lambda match: _LONG_NAMES[match[1]], name.strip().lower())
    if short not in STORAGE:
        raise ValueError(unknown("dtype", name, STORAGE))
    return short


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
    for key in sorted(raw.keys() - set(known)):
        raise ValueError(unknown(kind, key, known))


def _without_nulls(raw: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in raw.items() if value is not None}


def _tensor(raw: Any, is_input: bool) -> CaseTensor:
    _check_keys("field", raw, CaseTensor.__struct_fields__)
    tensor = msgspec.convert(_without_nulls(raw), CaseTensor, strict=False)
    if is_input and (tensor.dtype is None or tensor.shape is None):
        raise ValueError("an input needs a dtype and a shape")
    if max((*map(abs, tensor.shape or ()), tensor.offset, tensor.row_padding)) > MAX_EXTENT:
        raise ValueError("an extent, offset or padding is past the limit of 2^40")
    return msgspec.structs.replace(tensor, dtype=None if tensor.dtype is None else dtype_named(tensor.dtype))


def parse_case(raw: Any) -> Case:
    """Raises `ValueError` or `BadInput`."""
    _check_keys("field", raw, Case.__struct_fields__)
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
            _check_keys(side[:-1], described, getattr(operator, side) or described)
        for name, tensor in described.items():
            with _at(f"{side}.{name}"):
                tensors[name] = _tensor(tensor, side == "inputs")
    require_sound(case)
    return case


def require_sound(case: Case) -> None:
    for name in sorted(find(case.op).inputs.keys() - case.inputs.keys()):
        raise ValueError(f"the input {name!r} is missing")
    if case.data.partition("=")[0] not in PATTERNS:
        raise ValueError(unknown("data pattern", case.data, PATTERNS))
    problem, broken_rule = case.resolve()
    if broken_rule and not case.invalid:
        raise ValueError(f'{broken_rule} (a case that must be rejected has "invalid": true)')
    for name, tensor in (case.inputs | case.outputs).items():
        if tensor.values is not None and not broken_rule:
            with _at(name):
                parse(tensor.values, problem[name])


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
            with _at(
                f"case {number}" + (f" ({raw['name']})" if isinstance(raw, dict) and raw.get("name") else "")
            ):
                cases.append(parse_case(raw))
        return cases


def as_json(case: Case) -> dict[str, Any]:
    """As a case file has it. JSON has no NaN or infinity, so those become words."""
    text = json.dumps(msgspec.to_builtins(case))
    plain: dict[str, Any] = json.loads(text, parse_constant=lambda word: str(float(word)))
    return plain


def write_cases(path: Path, cases: Iterable[Case]) -> None:
    lines = ",\n".join(f"  {json.dumps(as_json(case))}" for case in cases)
    path.write_text(f'{{"format": {FORMAT}, "cases": [\n{lines}\n]}}\n')
