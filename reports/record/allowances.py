"""How records and baselines spell allowances: `word` if every operator has it, and else `op:word`."""

from collections.abc import Iterable, Mapping, Sequence


def abbreviate(by_op: Mapping[str, Sequence[str]]) -> list[str]:
    of_first_op = next(iter(by_op.values()), [])
    common = [word for word in of_first_op if all(word in words for words in by_op.values())]
    particular = [f"{op}:{word}" for op, words in by_op.items() for word in words if word not in common]
    return common + particular


def of_operators(allowances: Sequence[str], ops: Iterable[str]) -> list[str]:
    """As they would be spelt if the device had only these operators."""
    by_op: dict[str, list[str]] = {op: [] for op in ops}
    for allowance in allowances:
        owner, _, word = allowance.rpartition(":")
        for op, words in by_op.items():
            if owner in ("", op):
                words.append(word)
    return abbreviate(by_op)
