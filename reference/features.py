"""What a use of an operator has that the first plug-ins were never given. A kernel must ask for each."""

from collections.abc import Mapping
from typing import Any, Protocol

from .dtypes import DTYPES
from .operator import EXPLICIT, Operator

LATER_DTYPES = frozenset(name for name, dtype in DTYPES.items() if dtype.revision > 1)
PER_CHANNEL = "per_channel"


class _Described(Protocol):
    @property
    def dtype(self) -> str | None: ...
    @property
    def scale(self) -> float | tuple[float, ...] | None: ...


def dtypes_to_ask_for(operator: Operator) -> frozenset[str]:
    return LATER_DTYPES.union(operator.later_dtypes)


def features(
    operator: Operator, tensors: Mapping[str, _Described], attrs: Mapping[str, Any]
) -> frozenset[str]:
    """Words such as "bf16", "per_channel", "bias=None" and "mode=edge"."""
    later = dtypes_to_ask_for(operator)
    found = {f"{name}=None" for name in operator.optional_inputs if name not in tensors}
    for tensor in tensors.values():
        if tensor.dtype in later:
            found.add(tensor.dtype)
        if isinstance(tensor.scale, tuple):
            found.add(PER_CHANNEL)
    for name, attribute in operator.attrs.items():
        if attribute.later_values and name in attrs:
            value = EXPLICIT if isinstance(attrs[name], list | tuple) else attrs[name]
            if value in attribute.later_values:
                found.add(f"{name}={value}")
    return frozenset(found)


def optional_features(operator: Operator) -> list[str]:
    """All that some use of the operator can have, but for dtypes."""
    words = [PER_CHANNEL] if operator.per_channel_inputs else []
    words += [f"{name}=None" for name in operator.optional_inputs]
    for name, attribute in operator.attrs.items():
        words += [f"{name}={value}" for value in attribute.later_values]
    return words
