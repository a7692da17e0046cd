"""Small mechanical changes to OpenCL C."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from opconform.suites.draws import Draws

T = TypeVar("T")
RARE = 8  # a kind with fewer places in a kernel is drawn as often as if it had so many
_NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|^[ \t]*#.*|"[^"]*"', re.MULTILINE)
_FUNCTION = re.compile(r"(\w+)\s*\([^(){};]*\)\s*\{")
_CONDITION = re.compile(r"\b(?:for|if|while) \(")
_OFF_BY_ONE = {
    " < ": (" <= ", " + 1 < "),
    " <= ": (" < ", " <= 1 + "),
    " > ": (" >= ", " > 1 + "),
    " >= ": (" > ", " + 1 >= "),
}
_BOUND = re.compile("|".join(_OFF_BY_ONE))
_ARITHMETIC = {
    "+": "-",
    "-": "+",
    "*": "+",
    "/": "*",
    "%": "/",
    "+=": "-=",
    "-=": "+=",
    "<<": ">>",
    ">>": "<<",
}
_LOGIC = {"&": "|", "|": "&", "^": "&", "|=": "&=", "&&": "||", "||": "&&"}
_COMPARISONS = {"==": "!=", "!=": "==", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_SWAPS = _ARITHMETIC | _LOGIC | _COMPARISONS
# The kind of mutation, a pattern, and what replaces it.
_RULES = [
    *(("swapped operator", re.escape(f" {old} "), f" {new} ") for old, new in _SWAPS.items()),
    ("swapped operator", r"\bmin(?=\()", "max"),
    ("swapped operator", r"\bmax(?=\()", "min"),
    ("dropped offset", r"\b\w+\.\w*(offset|stride|begin)\b(\[[^\]]*\])*(\.\w+)?", "0"),
    ("rounding mode", r"_rte\b", "_rtz"),
    ("rounding mode", r"_rtz\b", "_rte"),
    ("dropped _sat", r"_sat(?=[_(])", ""),
    ("dropped barrier", r"\bbarrier\([^()]*\)", ""),
]


class Mutation(NamedTuple):
    kind: str
    start: int
    end: int
    text: str

    def apply(self, source: str) -> str:
        return source[: self.start] + self.text + source[self.end :]

    def describe(self, source: str) -> str:
        before = source[: self.start].split("\n")
        after, _, _ = source[self.end :].partition("\n")
        change = f"[{source[self.start : self.end].strip()} => {self.text.strip()}]"
        return f"line {len(before)}: {before[-1][-50:].strip()} {change} {after[:40].strip()}"


def _closing(code: str, opening: int) -> int:
    """Where the bracket at `opening` closes."""
    opener = code[opening]
    closer = {"(": ")", "{": "}"}[opener]
    depth = 0
    for position in range(opening, len(code)):
        if code[position] == opener:
            depth += 1
        elif code[position] == closer:
            depth -= 1
        if not depth:
            return position
    return len(code)


def _reachable(code: str) -> list[tuple[int, int]]:
    """The bodies of the kernels, and of the functions that they call, directly or not."""
    bodies, position = {}, 0
    while function := _FUNCTION.search(code, position):
        position = _closing(code, function.end() - 1)
        bodies[function[1]] = (function.end(), position)
    reached = re.findall(r"\bkernel\b[^{;]*?\bvoid (\w+)", code)
    for name in reached:  # the list grows as calls are found
        called = re.findall(r"(\w+)\(", code[slice(*bodies[name])])
        reached += [other for other in dict.fromkeys(called) if other in bodies and other not in reached]
    return [bodies[name] for name in reached]


def mutations(source: str) -> Iterator[Mutation]:
    code = _NOT_CODE.sub(lambda match: "\0" * len(match[0]), source)  # positions stay the same
    for body in _reachable(code):
        for kind, pattern, text in _RULES:
            for match in re.compile(pattern).finditer(code, *body):
                yield Mutation(kind, *match.span(), text)
        for condition in _CONDITION.finditer(code, *body):
            end = _closing(code, condition.end() - 1)
            for match in _BOUND.finditer(code, condition.end(), end):
                for text in _OFF_BY_ONE[match[0]]:
                    yield Mutation("bound off by one", *match.span(), text)


def drawn(source: str, draws: Draws) -> list[Mutation]:
    """All mutations, in a random order that favours the rare kinds."""
    found = list(mutations(source))
    counts = Counter(mutation.kind for mutation in found)
    return shuffled(found, [max(1, RARE / counts[mutation.kind]) for mutation in found], draws)


def shuffled(items: Sequence[T], weights: Sequence[float], draws: Draws) -> list[T]:
    """As if drawn one by one, each with a chance in proportion to its weight."""
    keys = draws.uniform(len(items)) ** [1 / weight for weight in weights]
    return [items[i] for i in (-keys).argsort(kind="stable")]
