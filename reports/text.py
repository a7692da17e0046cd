"""Text from case files, plug-ins and drivers, made harmless for each place that shows it."""

import re
import shlex
from pathlib import Path

from .gate import Verdict
from .record import Result

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def not_a_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def repro_command(verdict: Verdict, folder: Path, result: Result) -> str:
    """Empty if there is nothing to reproduce."""
    if not result.definition:
        return ""
    header = next(p.header for p in verdict.parts if any(d.name == result.device for d in p.header.devices))
    run = str(folder) if not str(folder).startswith("-") else f"./{folder}"
    return shlex.join(
        ["opconform", "repro", run, result.case, "-d", result.device, *header.flags, "--out", "repro"]
    )
