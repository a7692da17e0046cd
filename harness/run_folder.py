"""The folder that a run writes to: claiming it, resuming in it, and marking what is running."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from opconform.reference.errors import BadInput
from opconform.reports.folder import remove_reports
from opconform.reports.record import RECORD, Header, Note, Part, Recorder, read_record
from opconform.suites import Case

DEFAULT_PARENT = Path("opconform-out")
RUNNING = "running"
_SLOT = 1024  # bytes of that file for each job


def default_folder(command: str, after_latest: int = 0) -> Path:
    names = (path.name.removeprefix(f"{command}-") for path in DEFAULT_PARENT.glob(f"{command}-*"))
    latest = max((int(name) for name in names if name.isdecimal()), default=0)
    return DEFAULT_PARENT / f"{command}-{latest + after_latest}"


def _new_folder(command: str) -> Path:
    """Making it is the claim, so runs that start together get one each."""
    DEFAULT_PARENT.mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            (folder := default_folder(command, 1)).mkdir()
            return folder


def refuse_to_overwrite(folder: Path | None, overwrite: bool) -> None:
    if folder and (folder / RECORD).exists() and not overwrite:
        raise BadInput(
            f"{folder} already holds a run; choose another --out, or add --overwrite (or --resume)"
        )


def _changes(old: Header, new: Header) -> list[str]:
    fields = {"command": "command", "version": "version of opconform", "seed": "seed", "shard": "shard"}
    fields |= {"selection": "selection of cases", "baseline": "baseline"}
    changes = [f"the {words}" for name, words in fields.items() if getattr(old, name) != getattr(new, name)]
    before, after = ({device.name: device for device in header.devices} for header in (old, new))
    changes += [f"the device {name}" for name in before.keys() ^ after.keys()]
    for name in before.keys() & after.keys():
        was, now = ({"description": d.description, **d.details} for d in (before[name], after[name]))
        changes += [f"{key} of {name}" for key in was | now if was.get(key) != now.get(key)]
    return changes


class RunFolder:
    def __init__(self, path: Path | None, header: Header, resume: bool, overwrite: bool) -> None:
        refuse_to_overwrite(path, overwrite or resume)  # again: a run may have ended while this one started
        self.path = path = path or _new_folder(header.command)
        part = Part(header)
        if resume:
            part, *merged = read_record(path)
            if merged:
                raise BadInput(f"cannot resume {path}: it is a merged run")
            if changes := _changes(part.header, header):
                raise BadInput(f"cannot resume {path}: these changed: {', '.join(changes)}")
        path.mkdir(parents=True, exist_ok=True)
        self._running = os.open(path / RUNNING, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another run is writing to {path}") from None
        done = {f"{result.device} {result.case}" for result in part.results}
        marks = (line.strip("\0 ") for line in (path / RUNNING).read_text().splitlines())
        for device, _, case in (
            mark.partition(" ") for mark in marks if resume and mark and mark not in done
        ):
            part.notes.append(Note(device=device, text=f"{case} was running when the run stopped"))
        os.ftruncate(self._running, 0)
        part.end = None
        remove_reports(path)
        self.recorder = Recorder(path, part)

    def mark_running(self, job: int, device: str, case: Case) -> None:
        os.pwrite(
            self._running, f"{device} {case.id}".encode()[: _SLOT - 1].ljust(_SLOT - 1) + b"\n", job * _SLOT
        )

    def release(self) -> None:
        """After the end marker is written."""
        (self.path / RUNNING).unlink()
        os.close(self._running)
