"""Baselines: what a gate is to expect, as lines that people edit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from opconform.reference.errors import BadInput, unknown

from .record import Header, Result, Rule

FORMAT = 1
FAILURES = ("fail", "crash", "timeout", "flaky")
_ABOUT_CASES = (*FAILURES, "skip")
_OPERANDS = {"device": "DEVICE", "allow": "DEVICE ALLOWANCE", "operator": "DEVICE OPERATOR"}
_OPERANDS |= dict.fromkeys(_ABOUT_CASES, "DEVICE CASE")
_MOST_OF_A_REASON = 200  # characters
PREAMBLE = f"""\
# device DEVICE            must be in the run, with no skips or allowances but those listed
# allow DEVICE ALLOWANCE
# operator DEVICE OPERATOR [FEATURE...]  the device must have it
# fail|crash|timeout|flaky|skip DEVICE CASE [kind=KIND] [wrong<=COUNT]  # reason
# Devices and cases are glob patterns.
format {FORMAT}
"""


def _index_key(pattern: str) -> str:
    """The whole segments of a case id that come before the pattern's first wildcard."""
    literal = re.split(r"[*?\[]", pattern)[0]
    return pattern if literal == pattern else literal.rpartition("/")[0]


class Baseline:
    """`revision` is that of the suite it was written for. `Baseline()` stands for a run that has none."""

    def __init__(self, rules: Iterable[Rule] = (), revision: int | None = None) -> None:
        self.rules, self.revision = list(rules), revision
        self.devices = [rule.device for rule in self.rules if rule.verb == "device"]
        self._by_prefix: dict[str, list[Rule]] = defaultdict(list)
        for rule in self.rules:
            if rule.verb in _ABOUT_CASES:
                self._by_prefix[_index_key(rule.pattern)].append(rule)

    @classmethod
    def recorded_in(cls, header: Header) -> "Baseline":
        return cls(header.baseline, header.baseline_revision)

    def predates(self, revision: int) -> bool:
        """Whether what came with that revision of the suite is too new to gate."""
        return self.revision is not None and self.revision < revision

    def lists(self, device: str) -> bool:
        return any(fnmatchcase(device, pattern) for pattern in self.devices)

    def allows(self, device: str, allowance: str) -> bool:
        allowed = (rule for rule in self.rules if rule.verb == "allow")
        return any(fnmatchcase(device, r.device) and fnmatchcase(allowance, r.pattern) for r in allowed)

    def matching(self, device: str, case: str) -> Iterator[Rule]:
        """The most specific first."""
        if not self._by_prefix:
            return
        segments = case.split("/")
        for length in reversed(range(len(segments) + 1)):
            for rule in self._by_prefix.get("/".join(segments[:length]), ()):
                if fnmatchcase(case, rule.pattern) and fnmatchcase(device, rule.device):
                    yield rule

    def excuse(self, result: Result) -> Rule | None:
        """The line that expects this very failure: no other status or kind, and no more wrong elements."""
        for rule in self.matching(result.device, result.case):
            same = rule.verb == result.status or (rule.verb == "flaky" and result.status in FAILURES)
            if same and rule.kind in ("", result.kind) and (rule.wrong is None or result.wrong <= rule.wrong):
                return rule
        return None


def _parse_rule(words: list[str], reason: str) -> Rule:
    verb = words[0].lower()
    if verb not in _OPERANDS:
        raise ValueError(unknown("status", words[0], _OPERANDS))
    count = len(_OPERANDS[verb].split())
    operands, extras = words[1 : 1 + count], words[1 + count :]
    if verb == "operator":
        if len(operands) < count:
            raise ValueError(f"expected: {verb} {_OPERANDS[verb]} [FEATURE...]")
        return Rule(verb, operands[0], operands[1], reason=reason, features=tuple(extras))
    limits = re.fullmatch(r"(?:kind=(\S+) ?)?(?:wrong<=(\d+))?", " ".join(sorted(extras)))
    if len(operands) < count or not limits:
        raise ValueError(f"expected: {verb} {_OPERANDS[verb]} [kind=KIND] [wrong<=COUNT]  # reason")
    pattern = "*" if verb == "device" else operands[1]
    kind, wrong = limits.groups()
    return Rule(verb, operands[0], pattern, kind or "", int(wrong) if wrong else None, reason)


def _parse_revision(words: list[str]) -> int:
    if len(words) != 2 or not re.fullmatch(r"[1-9][0-9]{0,8}", words[1]):
        raise ValueError("expected: suite REVISION, a number from 1 on")
    return int(words[1])


def parse_baseline(text: str, name: str) -> Baseline:
    rules, revisions = [], []
    for number, line in enumerate(text.splitlines(), 1):
        content, _, reason = line.partition("#")
        words = content.split()
        if not words:
            continue
        try:
            if words[0] == "format":
                if words != ["format", str(FORMAT)]:
                    raise ValueError(f"this version reads format {FORMAT}")
            elif words[0].lower() == "suite":
                revisions.append(_parse_revision(words))
            else:
                rules.append(_parse_rule(words, reason.strip()))
        except ValueError as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
    # Where baselines were joined into one file, nothing that gated under one of them stops gating.
    return Baseline(rules, max(revisions, default=1))


def _format_rule(rule: Rule) -> str:
    words = [rule.verb, rule.device]
    if rule.verb != "device":
        words.append(rule.pattern)
    words += rule.features
    if rule.kind:
        words.append(f"kind={rule.kind}")
    if rule.wrong:
        words.append(f"wrong<={rule.wrong}")
    if rule.reason:
        words.append(" # " + " ".join(rule.reason.split())[:_MOST_OF_A_REASON])
    return " ".join(words)


def format_baseline(baseline: Baseline) -> str:
    lines = [_format_rule(rule) for rule in baseline.rules]
    if baseline.revision not in (None, 1):
        lines.insert(
            0, f"suite {baseline.revision}  # what later revisions add is reported, but does not gate"
        )
    return PREAMBLE + "".join(f"{line}\n" for line in lines)
