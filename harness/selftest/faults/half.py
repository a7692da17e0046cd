"""Faults in kernels that declare a narrow arithmetic, whose wider ranges could hide them.

Most are only in long sums, where the range on ordinary data says least.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opconform.reference.dtypes import STORAGE, Array
from opconform.reference.operators import find
from opconform.suites.half_exact import MAKERS, STALLING_SHAPES, terms_per_sum

from ..kernels import narrow
from ..kernels.device import using
from ..kernels.methods import F32, Method, blocks
from .planting import Faults, Planted

LONG_SUMS = (0, 256, 2048)  # a faulty kernel has another path for longer ones than each
_MANY_STEPS = ("row_norms", "normalizations", "attention")  # which together may be off by more than bf16 is


def _without(terms: Array, where: slice) -> Array:
    kept = terms.copy()
    kept[..., where] = 0
    return kept


_WRONG_TERMS: dict[str, Callable[[Array], Array]] = {
    "the last term is lost": lambda terms: terms[..., :-1],
    "the first term is doubled": lambda terms: np.concatenate([terms[..., :1], terms], -1),
    "the tail is lost": lambda terms: terms[..., : terms.shape[-1] // 8 * 8],
    "one lane of 32 is lost": lambda terms: _without(terms, slice(17, None, 32)),
}


def _planted(detail: str, method: Method, longer_than: int = 0) -> Planted:
    return Planted(
        f"wrong under {method.arithmetic}",
        f"{detail}, past {longer_than} terms" if longer_than else detail,
        using(method),
        lambda p: narrow.takes(p, method) and p["output"].size and terms_per_sum(p) > longer_than,
        dtype="f16" if method.arithmetic == "f16" else "f32",
        declared=method.conventions,
    )


def _summing(method: Method, change: Callable[[Array], Array], longer_than: int) -> Method:
    def fold(combine: np.ufunc, terms: Array) -> Array:
        return method.fold(combine, change(terms) if terms.shape[-1] > longer_than else terms)

    return replace(method, fold=fold)


def _chain_of_blocks(combine: np.ufunc, terms: Array) -> Array:
    return narrow.sequential(combine, narrow.sequential(combine, blocks(terms, narrow.BLOCK, 0)))


def _in_bf16(values: Array) -> Array:
    return values.astype(STORAGE["bf16"]).astype(F32)


def faults(op: str) -> Faults:
    if op not in MAKERS:
        return
    has_long_sums = op != "depthwise_conv2d"
    for detail, change in _WRONG_TERMS.items():
        if (op, detail) == ("matmul_blocks", "the tail is lost"):  # its kernel sums whole blocks
            continue
        for length in LONG_SUMS if has_long_sums else LONG_SUMS[:-1]:
            yield _planted(detail, _summing(narrow.HALF, change, length), length)
    if find(op).family not in _MANY_STEPS:
        yield _planted("its terms are rounded to bf16", _summing(narrow.HALF, _in_bf16, 0))
    if has_long_sums and op != "matmul_blocks":  # whose range allows for a chain of blocks in any case
        undeclared = replace(narrow.HALF, chain=narrow.BLOCKED_CHAIN)
        yield _planted("one chain, where a short one is declared", undeclared, 256)
    if op in STALLING_SHAPES:
        in_blocks = replace(narrow.HALF, chain=narrow.BLOCKED_CHAIN, fold=_chain_of_blocks)
        yield _planted("a chain of blocks, where a tree is declared", in_blocks, 256)
    if op in narrow.PRODUCTS:
        for method in narrow.PRODUCT_METHODS.values():
            change = _WRONG_TERMS["the last term is lost"]
            yield _planted("the last term is lost", _summing(method, change, 256), 256)
        in_f16 = replace(narrow.PRODUCT_METHODS["f16 products"], fold=narrow.sequential)
        yield _planted("the sum is in f16 too", in_f16)
