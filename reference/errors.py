"""The ways in which an operator's input can be wrong."""

import difflib
from collections.abc import Iterable


class Invalid(ValueError):
    """The descriptions of the tensors or the attributes break one of the operator's rules."""


class Rejected(ValueError):
    """The values break a rule that only a launch can see, such as an index out of range."""


class BadInput(Exception):
    """A call or a file is wrong. The message names the place and the cause."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise Invalid(rule)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Words for a misspelt name, with the nearest valid one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names) or 'none'}"
    return f"unknown {kind} {name!r}; {hint}"


def install_hint(extra: str) -> str:
    return f"Install it with: pip install '.[{extra}]' (in the opconform checkout)"
