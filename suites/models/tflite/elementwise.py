"""The .tflite nodes that work on each element by itself."""

from ..build import bind, plain
from ..graph import Translate

NODES: dict[str, Translate] = {
    "NEG": plain("neg"),
    "ABS": plain("abs"),
    "LOGISTIC": plain("sigmoid"),
    **{kind: plain(kind.lower()) for kind in ("EXP", "LOG", "SQRT", "RSQRT", "TANH", "SIN", "COS")},
    "HARD_SWISH": plain("hard_swish"),
    "GELU": lambda node: bind("gelu", [node[0]], node.output, approximate=bool(node.attr("approximate"))),
    "PRELU": plain("prelu"),
    "DIV": plain("div"),
    "LOGICAL_AND": plain("logical_and"),
    "LOGICAL_OR": plain("logical_or"),
    "LOGICAL_NOT": plain("logical_not"),
}
