"""Element-wise operators as one map each."""

from collections.abc import Callable

from .program import Program


def cast(p: Program) -> None:
    if p.attrs["overflow"] == "wrap":
        p.map("wrap", p["output"].raw(), p["input"])
        return
    (scale, zero_point), (output_scale, output_zero) = (t.quantization for t in p.problem.tensors.values())
    p.map("cast", p["output"], p["input"], ints=(output_zero, zero_point), floats=(1 / output_scale, scale))


def multiply_scale_factor(p: Program) -> None:
    factor = p["scale_factor"]
    per_row = factor.insert(1, 1) if p["input"].rank == 2 else factor
    p.map("scale", p["output"], p["input"], per_row, floats=[p.attrs["multiplier"]])


def prelu(p: Program) -> None:
    scales, zero_points = zip(
        *(p.problem[name].quantization for name in ("output", "input", "alpha")), strict=True
    )
    ratio = scales[1] / scales[0]
    p.map("prelu", p["output"], p["input"], p["alpha"], ints=zero_points, floats=(ratio, ratio * scales[2]))


def _by_formula(p: Program) -> None:
    p.map(p.problem.op, p["output"], *(p[name] for name in p.problem.inputs))


LOWERINGS: dict[str, Callable[[Program], None]] = {
    "cast": cast,
    "multiply_scale_factor": multiply_scale_factor,
    "prelu": prelu,
    **dict.fromkeys(("neg", "div", "logical_and", "logical_or", "logical_not"), _by_formula),
}
