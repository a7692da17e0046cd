"""The references of the shaping operators and of matmul, against PyTorch."""

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.data import input_values


def by_torch(torch, p, t):
    match p.op:
        case "concat":
            return torch.cat(list(t.values()), p.attrs["axis"])
        case "transpose":
            return t["input"].permute(p.attrs["axes"])
        case "reshape":
            return t["input"].reshape(p.attrs["shape"])
        case "broadcast_to":
            return t["input"].broadcast_to(p.attrs["shape"])
        case "depth_to_space":
            return torch.pixel_shuffle(t["input"].permute(0, 3, 1, 2), p.attrs["block_size"]).permute(
                0, 2, 3, 1
            )
    x, y = (t[name].double().mT if p.attrs[f"transpose_{name}"] else t[name].double() for name in "xy")
    return (x @ y).float()


@pytest.mark.slow
@pytest.mark.parametrize("op", ["concat", "transpose", "reshape", "broadcast_to", "depth_to_space", "matmul"])
def test_pytorch_gives_accepted_results(op):
    torch = pytest.importorskip("torch")
    compared = 0
    for case in kept_cases("standard", [op]):
        p = case.resolve()[0]
        if not case.invalid and p["output"].dtype == "f32" and p.attrs.get("order") != "dcr":
            x = input_values(case, p, 1)
            got = by_torch(torch, p, {name: torch.tensor(values) for name, values in x.items()}).numpy()
            assert got.shape == p["output"].shape, case.id
            assert expect(find(op), p, x, Conventions())["output"].accepts(got).all(), case.id
            compared += 1
    assert compared > 25


def test_concat_gives_its_first_inputs_quantization():
    first, second = (Tensor("qasymm8", (2,), 0.5, zero_point) for zero_point in (3, 4))
    assert describe("concat", input0=first, input1=second)["output"] == Tensor("qasymm8", (4,), 0.5, 3)


def test_matmul_shows_the_row_and_the_column_behind_an_element():
    x = {"x": np.arange(24, dtype="f4").reshape(2, 1, 4, 3), "y": np.arange(40, dtype="f4").reshape(5, 4, 2)}
    p = describe(
        "matmul", transpose_x=True, **{name: Tensor("f32", values.shape) for name, values in x.items()}
    )
    shown = find("matmul").operands(p, x, (1, 3, 2, 0))
    assert shown["x"].tolist() == x["x"][1, 0, :, 2].tolist()
    assert shown["y"].tolist() == x["y"][3, :, 0].tolist()
    vectors = {"x": x["x"][0, 0, 0], "y": x["x"][0, 0, 1]}
    p = describe("matmul", x=Tensor("f32", (3,)), y=Tensor("f32", (3,)))
    assert find("matmul").operands(p, vectors, ())["y"].tolist() == [3, 4, 5]
