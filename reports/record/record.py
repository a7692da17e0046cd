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

FORMAT = 2  # format 1 lacks some fields, whose defaults give it its meaning
RECORD = "run.jsonl"
Outcome = Literal["pass", "skip", "fail", "crash", "timeout", "error"]
UNCONSTRAINED = "unconstrained"  # the kind of a skip that is the reference's doing, which no baseline counts
LACKING = "lacking"  # the kind of a skip because the device lacks what a plug-in's kernel requires


def op_of(case_id: str) -> str:
    return case_id.partition("/")[0]


def _is_explored(case_id: str) -> bool:
    return case_id.rpartition("/")[2].startswith("explore=")


class _Line(Struct, tag=str.lower, omit_defaults=True, kw_only=True):
    pass


class DeviceRecord(Struct, omit_defaults=True):
    name: str
    description: str
    details: dict[str, str]  # driver, versions, a hash of the kernels
    ops: list[str]
    allowances: list[str] = []  # its conventions; "op:word" if not for every operator
    features: dict[str, list[str]] = {}  # those it asks for; all, for an operator that is not listed
    revisions: dict[str, int] = {}  # of those of its operators that came after the suite's first
    allowance_revisions: dict[str, int] = {}  # likewise, of the words that a built-in device has gained since
    emulated: bool = False  # so that its times mean nothing
    capabilities: dict[str, str] = {}  # limits and extensions

    def asks_for(self, op: str, features: Iterable[str]) -> bool:
        return op not in self.features or all(feature in self.features[op] for feature in features)


class Rule(Struct, frozen=True, omit_defaults=True):
    """A line of a baseline: an expected failure or skip, or a device, an operator or an allowance."""

    verb: str
    device: str
    pattern: str = "*"  # of case ids or of an allowance, or an operator's name
    kind: str = ""
    wrong: int | None = None
    reason: str = ""
    features: tuple[str, ...] = ()  # that an operator's kernels must ask for


class NodeRecord(Struct, omit_defaults=True, kw_only=True):
    name: str
    output: str  # the name of its first output tensor
    kind: str
    inputs: list[str] = []  # such as "f32[1,8]"
    outputs: list[str] = []
    multiply_adds: int | None = 0  # None if unknown
    cases: list[str] = []  # which together stand for it; nodes may share one
    extras: list[str] = []  # cases of its stages, which can fail it but do not cover it
    reason: str = ""  # why it is not judged
    folded: bool = False  # it only computes shapes
    constant: bool = False  # its inputs never change, so a runtime computes it only once


class ModelCoverage(Struct, omit_defaults=True):
    path: str
    nodes: int  # without the folded ones
    covered: int
    uncovered: dict[str, list[str]]  # node names, by the reason
    folded: int = 0  # nodes that only compute shapes
    graph: list[NodeRecord] = []  # in order; format 1 has none
    inputs: str = ""  # where the nodes' real values came from; empty if each case generates its own
    unselected: list[str] = []  # those of its cases that are in no shard


class Header(_Line, kw_only=True):
    format: int
    command: Literal["run", "bench", "audit"]
    version: str
    started: str
    host: str
    seed: int
    selection: str  # a hash of the cases of all shards
    shard: tuple[int, int]
    devices: list[DeviceRecord]
    cases: list[str]
    chosen: str = ""  # the options that chose the cases, to name them in reports
    dtypes: dict[str, tuple[str, ...]] = {}  # by operator, those that the first of `Result.dtypes` may be
    revision: int = 1  # of the suite
    features: dict[str, list[str]] = {}  # by case, for those that a device gets only if it asks for them
    plugins: dict[str, str] = {}  # hashes by path; for the record only, and never loaded from here
    imported: dict[str, str] = {}  # hashes by path, of the code that the plug-ins bring in
    repeat: int = 1
    explore: float | None = None  # seconds; the cases then come in `Round`s
    unusable: list[str] = []  # devices that the run should have had
    flags: list[str] = []  # options that a reproduction must repeat
    baseline: list[Rule] = []
    baseline_revision: int | None = None  # of the suite; later results do not gate
    models: list[ModelCoverage] = []
    all_nodes: bool = False  # a node that a device has no verdict for fails the gate

    def planned(self, device: DeviceRecord, among: Iterable[str] | None = None) -> list[str]:
        """The cases that the device is to have a result for."""
        ops = set(device.ops)
        return [
            case
            for case in (self.cases if among is None else among)
            if op_of(case) in ops and device.asks_for(op_of(case), self.features.get(case, ()))
        ]


class Round(_Line, kw_only=True):
    """More cases for the header, recorded before any of them runs."""

    cases: list[str]
    features: dict[str, list[str]] = {}


class Result(_Line, kw_only=True, gc=False):
    device: str
    case: str
    status: Outcome
    kind: str = ""  # of failure, such as values, unwritten or guard
    message: str = ""
    attempt: int = 1
    revision: int = 1  # of the suite: the one that brought the case, or the check that failed it if later
    host: str = ""
    suspect: bool = False  # it has no verdict, as its machine or target went down while it was running
    invalid: bool = False  # the case had to be rejected
    dtypes: tuple[str, ...] = ()  # of the inputs that have a choice, then of an output that has
    shape: tuple[int, ...] = ()  # of the main input
    time_us: float | None = None  # the kernel alone; after `bench`, the median of the samples
    compile_us: float | None = None
    transfer_us: float | None = None
    launch_us: float | None = None  # what a launch takes beyond the kernel
    samples_us: tuple[float, ...] = ()
    rounds: tuple[int, ...] = ()  # in which each sample was taken; if empty, the device was in every round
    waited: float = 0.0  # the share of the samples' time for which a thread was kept waiting for a core
    cpu_mhz: tuple[float, ...] = ()  # of a target's fastest core in use, after each pass of `bench`
    celsius: tuple[float, ...] = ()  # of its hottest zone, likewise
    work: tuple[int, int, int] | None = None  # least bytes read, bytes written, operations
    tuning: str = ""
    range_used: float | None = None  # 0 in the middle of the accepted range, 1 at its end
    constrained: float = 1.0  # the share of elements whose range is narrow enough to check something
    unspecified: int = 0  # elements that accept anything, in all launches
    wrong: int = 0  # elements
    examples: tuple[str, ...] = ()
    picture: tuple[str, ...] = ()  # the output as rows of digits: 0 where all is right, up to 9 where none is
    definition: dict[str, Any] | None = None  # of a case that did not pass, as in a case file

    @property
    def op(self) -> str:
        return op_of(self.case)

    @property
    def is_uncounted_skip(self) -> bool:
        """No baseline can list it: it is the reference's doing, or its case is a random one."""
        return self.status == "skip" and (self.kind == UNCONSTRAINED or _is_explored(self.case))

    @property
    def was_run(self) -> bool:
        return self.kind not in ("missing", "lost")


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


Line = Header | Round | Result | Ceilings | Note | End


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
        elif isinstance(line, Round):
            self.header.cases += line.cases
            self.header.features |= line.features
        elif isinstance(line, Ceilings):
            # A resumed benchmark measures them again.
            self.ceilings = [*(old for old in self.ceilings if old.device != line.device), line]
        elif isinstance(line, Note):
            self.notes.append(line)
        elif isinstance(line, End):
            self.end = line

    def lines(self) -> list[Line]:
        lines: list[Line] = [self.header, *self.ceilings, *self.notes, *self.results]
        return [*lines, self.end] if self.end else lines


def record_path(run: Path) -> Path:
    return run / RECORD if run.is_dir() else run


def _require_known_format(path: Path, found: object) -> None:
    if found not in range(1, FORMAT + 1):
        raise BadInput(f"{path}: record format {found!r} needs a newer opconform")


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
            if not parts:  # before decoding, as a later format may have other fields
                _require_known_format(path, json.loads(text).get("format", FORMAT))
            line = decoder.decode(text)
        except (ValueError, AttributeError) as error:
            if number == len(lines):
                break
            raise BadInput(f"{path}, line {number}: not a run record: {error}") from None
        if isinstance(line, Header):
            _require_known_format(path, line.format)
            parts.append(Part(line))
        elif parts:
            parts[-1].add(line)
    if not parts:
        raise BadInput(f"{path}: not a run record: it has no header")
    return parts


def _encoded(line: Line) -> bytes:
    try:
        return msgspec.json.encode(line) + b"\n"
    except UnicodeEncodeError:  # a path or a message has bytes that are not UTF-8
        return json.dumps(msgspec.to_builtins(line), ensure_ascii=False).encode(errors="replace") + b"\n"


def write_record(folder: Path, parts: Iterable[Part]) -> None:
    draft = folder / f"{RECORD}.draft"
    draft.write_bytes(b"".join(_encoded(line) for part in parts for line in part.lines()))
    draft.replace(folder / RECORD)


class Recorder:
    """Continues a part on disk, from any thread. Each line is written through at once."""

    def __init__(self, folder: Path, part: Part) -> None:
        write_record(folder, [part])
        self.part = part
        self._lock = threading.Lock()
        self._file = (folder / RECORD).open("ab")

    def add(self, line: Line) -> None:
        with self._lock:
            if isinstance(line, Note) and line in self.part.notes:
                return
            self._file.write(_encoded(line))
            self._file.flush()
            self.part.add(line)
            if isinstance(line, End):
                self._file.close()
