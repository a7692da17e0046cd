"""The run record, `run.jsonl`: a header, raw outcomes as they arrive, then an end marker.

A merged record is several of these, one after another. Everything else is derived from it.
"""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from opconform.reference.errors import BadInput

FORMAT = 1
RECORD = "run.jsonl"
Outcome = Literal["pass", "skip", "fail", "crash", "timeout", "error"]


class _Line(Struct, tag=str.lower, omit_defaults=True, kw_only=True):
    pass


class DeviceRecord(Struct, omit_defaults=True):
    name: str
    description: str
    details: dict[str, str]  # driver, versions, a hash of the kernels
    ops: list[str]  # it is planned to run every case of these
    allowances: list[str] = []  # its conventions; "op:word" if not for every operator


class Rule(Struct, frozen=True, omit_defaults=True):
    """A line of a baseline: an expected fail, crash, timeout, flaky or skip, or a device or allowance."""

    verb: str
    device: str
    pattern: str = "*"  # of case ids, or of an allowance
    kind: str = ""
    wrong: int | None = None
    reason: str = ""


class ModelCoverage(Struct):
    path: str
    nodes: int
    covered: int
    uncovered: dict[str, list[str]]  # node names, by the reason


class Header(_Line, kw_only=True):
    format: int
    command: Literal["run", "bench"]
    version: str
    started: str
    host: str
    seed: int
    selection: str  # a hash of the cases of all shards
    shard: tuple[int, int]
    devices: list[DeviceRecord]
    cases: list[str]
    plugins: dict[str, str] = {}  # hashes by path; for the record only, and never loaded from here
    flags: list[str] = []  # options that a reproduction must repeat
    baseline: list[Rule] = []
    models: list[ModelCoverage] = []


class Result(_Line, kw_only=True, gc=False):
    device: str
    case: str
    status: Outcome
    kind: str = ""  # of failure, such as values, unwritten or guard
    message: str = ""
    attempt: int = 1
    host: str = ""
    invalid: bool = False  # the case had to be rejected
    dtypes: tuple[str, ...] = ()  # of the inputs that have a choice, then of an output that has
    shape: tuple[int, ...] = ()  # of the main input
    time_us: float | None = None  # the kernel alone; after `bench`, the median of the samples
    compile_us: float | None = None
    transfer_us: float | None = None
    launch_us: float | None = None  # what a launch takes beyond the kernel
    samples_us: tuple[float, ...] = ()
    work: tuple[int, int, int] | None = None  # least bytes read, bytes written, operations
    tuning: str = ""
    range_used: float | None = None  # 0 in the middle of the accepted range, 1 at its end
    wrong: int = 0  # elements
    examples: tuple[str, ...] = ()
    picture: tuple[str, ...] = ()  # the output as rows of digits: 0 where all is right, up to 9 where none is
    definition: dict[str, Any] | None = None  # of a case that did not pass, as in a case file

    @property
    def op(self) -> str:
        return self.case.partition("/")[0]


class Ceilings(_Line, kw_only=True):
    """Bytes or operations a second, by the names of `impl.device.Probe`; for latency, launches a second."""

    device: str
    rates: dict[str, float]


class Note(_Line, kw_only=True):
    """Said once for the whole run: a compiler's log, a broken driver, an operator that was stopped."""

    text: str
    device: str = ""


class End(_Line, kw_only=True):
    seconds: float


Line = Header | Result | Ceilings | Note | End


@dataclass
class Part:
    """What one command recorded."""

    header: Header
    results: list[Result] = field(default_factory=list)
    ceilings: list[Ceilings] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    end: End | None = None

    def add(self, line: Line) -> None:
        if isinstance(line, Result):
            self.results.append(line)
        elif isinstance(line, Ceilings):
            self.ceilings.append(line)
        elif isinstance(line, Note):
            self.notes.append(line)
        elif isinstance(line, End):
            self.end = line

    def lines(self) -> list[Line]:
        return [self.header, *self.ceilings, *self.notes, *self.results, *filter(None, [self.end])]

    def planned(self, device: DeviceRecord) -> list[str]:
        ops = set(device.ops)
        return [case for case in self.header.cases if case.partition("/")[0] in ops]


def record_path(run: Path) -> Path:
    return run / RECORD if run.is_dir() else run


def read_record(run: Path) -> list[Part]:
    """From a run's folder or its record. A last line that was cut off is left out."""
    path, decoder = record_path(run), msgspec.json.Decoder(Line)
    try:
        lines = path.read_text("utf-8-sig", "replace").split("\n")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    parts: list[Part] = []
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            if not parts and (found := json.loads(text).get("format", FORMAT)) != FORMAT:
                raise BadInput(f"{path}: record format {found!r} needs a newer opconform")
            line = decoder.decode(text)
        except (ValueError, AttributeError) as error:
            if number == len(lines):
                break
            raise BadInput(f"{path}, line {number}: not a run record: {error}") from None
        if isinstance(line, Header):
            parts.append(Part(line))
        elif parts:
            parts[-1].add(line)
    if not parts:
        raise BadInput(f"{path}: not a run record: it has no header")
    return parts


def write_record(folder: Path, parts: Iterable[Part]) -> None:
    draft = folder / f"{RECORD}.draft"
    draft.write_bytes(msgspec.json.Encoder().encode_lines([line for part in parts for line in part.lines()]))
    draft.replace(folder / RECORD)


class Recorder:
    """Continues a part on disk, from any thread. Each line is written through at once."""

    def __init__(self, folder: Path, part: Part) -> None:
        write_record(folder, [part])
        self.part, self._path, self._lock = part, folder / RECORD, threading.Lock()
        self._file = self._path.open("ab")

    def add(self, line: Line) -> None:
        with self._lock:
            if isinstance(line, Note) and line in self.part.notes:
                return
            self._file.write(msgspec.json.encode(line) + b"\n")
            self._file.flush()
            self.part.add(line)
            if isinstance(line, End):
                self._file.close()
