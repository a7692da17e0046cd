"""Paths of the `cpu` kernels that only long rows or unusual windows take."""

import numpy as np
import pytest

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.neon import device as cpu_module
from opconform.impl.neon.emit.memory import SHORTEST_SECTION
from opconform.reference import Tensor, describe
from opconform.suites import Case, CaseTensor


@pytest.fixture(scope="module")
def cpu():
    return open_device("cpu")


def status(cpu, case):
    return check_case(Context(cpu, seed=1, max_memory=1 << 30), case).status


def codes(*shape, dtype="qasymm8_signed", scale=0.02, zero_point=3):
    return CaseTensor(dtype, shape, scale=scale, zero_point=zero_point)


@pytest.mark.parametrize("stream_bytes", [0, 1 << 30])
@pytest.mark.parametrize("dtype", ["qasymm8", "qasymm8_signed"])
def test_every_code_of_a_long_row(cpu, monkeypatch, dtype, stream_bytes):
    monkeypatch.setattr(cpu_module, "STREAM_BYTES", stream_bytes)
    tensor = codes(cpu_module.SHORTEST_BY_TABLE + 77, dtype=dtype)
    assert (
        status(cpu, Case("long", "hard_swish", {"input": tensor}, {"output": tensor}, data="sweep")) == "pass"
    )


@pytest.mark.parametrize(("channels", "side"), [(4099, 3), (3, 3), (41, 2), (9, 35)])
def test_depthwise_bytes_of_many_channels_or_taps(cpu, channels, side):
    inputs = {"input": codes(1, 5, 4, channels), "weights": codes(1, side, side, channels, zero_point=0)}
    outputs = {"output": CaseTensor("qasymm8_signed", scale=0.1, zero_point=0)}
    assert status(cpu, Case("wide", "depthwise_conv2d", inputs, outputs, attrs={"padding": "same"})) == "pass"


@pytest.mark.parametrize(("channels", "size"), [(3, [31, 90]), (24, [8, 17]), (41, [29, 9])])
def test_codes_are_resized_one_axis_at_a_time(cpu, channels, size):
    attrs = {"size": size, "mode": "bilinear", "coordinates": "half_pixel"}
    outputs = {"output": CaseTensor("qasymm8_signed", scale=0.015, zero_point=-7)}
    case = Case("resized", "resize", {"input": codes(2, 11, 13, channels)}, outputs, attrs=attrs)
    assert len(lower(case.resolve()[0], cpu_module.ABILITIES).steps) == 2
    assert status(cpu, case) == "pass"


@pytest.mark.parametrize("op", ["reduce_min", "reduce_max"])
def test_a_nan_wins_anywhere_in_a_long_row(cpu, op):
    places = np.arange(0, 4 * SHORTEST_SECTION, 97)
    x = np.ones((len(places) + 1, 4 * SHORTEST_SECTION + 19), "f4")
    x[np.arange(len(places)), places] = np.nan
    found = cpu.configure(describe(op, input=Tensor("f32", x.shape), axes=[1]))(input=x)["output"]
    assert np.isnan(found).tolist() == [True] * len(places) + [False]


def test_rsqrt_is_close_for_any_mantissa(cpu):
    x = np.linspace(1, 4, 1_000_003, dtype="f4")
    found = cpu.configure(describe("rsqrt", input=Tensor("f32", x.shape)))(input=x)["output"]
    assert np.abs(found * np.sqrt(x, dtype="f8") - 1).max() < 5.5 * 2**-24


@pytest.mark.parametrize("op", ["arg_max", "arg_min"])
@pytest.mark.parametrize("winner", [3.0, np.nan, -np.nan])
def test_the_first_winner_of_a_long_row_in_any_block(cpu, op, winner):
    places = [[0, 300], [127, 128], [200, 290], [255, 256], [280, 300], [300, 300]]
    x = np.zeros((len(places), 301), "f4")
    np.put_along_axis(x, np.array(places), winner if op == "arg_max" else -winner, 1)
    found = cpu.configure(describe(op, input=Tensor("f32", x.shape), axis=1))(input=x)["output"]
    assert found.tolist() == [first for first, _ in places]


@pytest.mark.parametrize("dtype", ["u8", "f16", "f32"])
@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_stepping_copy_reads_nothing_past_its_last_element(cpu, dtype, step):
    length = 127 * step + 1
    attrs = {"begin": [0], "end": [length], "strides": [step]}
    case = Case("steps", "strided_slice", {"input": CaseTensor(dtype, (length,))}, attrs=attrs)
    assert status(cpu, case) == "pass"
