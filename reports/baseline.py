"""Baselines: what a gate is to expect, as lines that people edit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from opconform.reference.errors import BadInput, unknown

from .record import Result, Rule

FORMAT = 1
FAILURES = ("fail", "crash", "timeout", "flaky")
_WORDS = {"device": "DEVICE", "allow": "DEVICE ALLOWANCE"} | dict.fromkeys((*FAILURES, "skip"), "DEVICE CASE")
PREAMBLE = f"""\
# device DEVICE            must be in the run, with no skips or allowances but those listed
# allow DEVICE ALLOWANCE
# fail|crash|timeout|flaky|skip DEVICE CASE [kind=KIND] [wrong<=COUNT]  # reason
# Devices and cases are glob patterns.
format {FORMAT}
"""


def _rule(words: list[str], reason: str) -> Rule:
    verb, *words = words
    if verb.lower() not in _WORDS:
        raise ValueError(unknown("status", verb, _WORDS))
    verb, count = verb.lower(), len(_WORDS[verb.lower()].split())
    limits = re.fullmatch(r"(?:kind=(\S+) ?)?(?:wrong<=(\d+))?", " ".join(sorted(words[count:])))
    if len(words) < count or not limits:
        raise ValueError(f"expected: {verb} {_WORDS[verb]} [kind=KIND] [wrong<=COUNT]  # reason")
    device, pattern = (*words[:count], "*")[:2]
    return Rule(verb, device, pattern, limits[1] or "", int(limits[2]) if limits[2] else None, reason)


def parse_baseline(text: str, name: str) -> list[Rule]:
    rules = []
    for number, line in enumerate(text.splitlines(), 1):
        content, _, reason = line.partition("#")
        words = content.split()
        try:
            if words[:1] == ["format"]:
                if words != ["format", str(FORMAT)]:
                    raise ValueError(f"this version reads format {FORMAT}")
            elif words:
                rules.append(_rule(words, reason.strip()))
        except ValueError as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
    return rules


def format_baseline(rules: Iterable[Rule]) -> str:
    def line(rule: Rule) -> str:
        words = [rule.verb, rule.device, *[rule.pattern] * (rule.verb != "device")]
        words += [f"kind={rule.kind}"] * bool(rule.kind) + [f"wrong<={rule.wrong}"] * bool(rule.wrong)
        return " ".join(words) + (f"  # {' '.join(rule.reason.split())[:200]}" if rule.reason else "") + "\n"

    return PREAMBLE + "".join(map(line, rules))


class Baseline:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self._by_prefix: dict[str, list[Rule]] = defaultdict(list)
        for rule in self.rules:
            if rule.verb in (*FAILURES, "skip"):
                literal = re.split(r"[*?\[]", rule.pattern)[0]
                self._by_prefix[literal if literal == rule.pattern else literal.rpartition("/")[0]].append(
                    rule
                )
        self._devices = [rule.device for rule in self.rules if rule.verb == "device"]

    def lists(self, device: str) -> bool:
        return any(fnmatchcase(device, pattern) for pattern in self._devices)

    def allows(self, device: str, allowance: str) -> bool:
        allowed = (rule for rule in self.rules if rule.verb == "allow")
        return any(fnmatchcase(device, r.device) and fnmatchcase(allowance, r.pattern) for r in allowed)

    def matching(self, device: str, case: str) -> Iterator[Rule]:
        """The most specific first."""
        segments = case.split("/")
        for length in range(len(segments), -1, -1) if self._by_prefix else ():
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
