"""The best work-group size and vector width of each kernel, stored by device, driver and kernel source."""

from pathlib import Path

import msgspec
import platformdirs

from opconform.reference.errors import BadInput

FORMAT = 1


class Choice(msgspec.Struct, frozen=True):
    group: int
    width: int
    batch: int

    def __post_init__(self) -> None:
        if (
            self.group < 4
            or self.group & (self.group - 1)
            or self.width not in (2, 4, 8)
            or not 0 < self.batch <= 16
        ):
            raise ValueError("group must be a power of two from 4, width 2, 4 or 8, and batch within 1 .. 16")


class _File(msgspec.Struct):
    format: int
    devices: dict[str, dict[str, Choice]] = {}


def tuning_path(given: str | None) -> Path:
    return Path(given) if given else platformdirs.user_data_path("opconform") / "tuning.json"


def _read(path: Path) -> _File:
    if not path.exists():
        return _File(FORMAT)
    try:
        stored = msgspec.json.decode(path.read_text("utf-8-sig"), type=_File)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: {error}") from None
    if stored.format != FORMAT:
        raise BadInput(f"{path}: tuning format {stored.format} needs a newer opconform")
    return stored


def load(path: Path, key: str) -> dict[str, Choice]:
    return _read(path).devices.get(key, {})


def save(path: Path, key: str, choices: dict[str, Choice]) -> None:
    stored = _read(path)
    stored.devices[key] = stored.devices.get(key, {}) | choices
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
    draft.replace(path)
