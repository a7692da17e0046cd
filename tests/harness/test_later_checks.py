"""The checks and hints that came with revision 2, from a kernel to the gate."""

import csv

import numpy as np
import pytest
from judging import results

from opconform.harness import Plugin
from opconform.reference import Expected, Operator
from opconform.reference.dtypes import bits
from opconform.reference.operators import OPERATORS
from opconform.reports.analysis.expectations import expectations
from opconform.reports.analysis.gate import judge, judge_case
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import FORMAT, DeviceRecord, End, Header, Part, Rule
from opconform.reports.render.folder import write_reports
from opconform.suites import Case, CaseTensor, matrix
from opconform.suites.catalogue import CATALOGUE, Suite

(PRODUCT,) = matrix("fully_connected", ["f32"], [[(32, 1536), (48, 1536), (48,)]])
LISTED = [Rule("device", "mine")]
S32 = np.iinfo("i4")


def verdict_of(found):
    device = DeviceRecord("mine", "", {}, sorted({result.op for result in found}))
    header = Header(
        format=FORMAT, command="run", version="1", started="2026-01-01T00:00:00+00:00", host="here", seed=1,
        selection="", shard=(1, 1), devices=[device], cases=[result.case for result in found], revision=2,
    )  # fmt: skip
    return judge([Part(header, found, end=End(seconds=1))])


def tf32(values):
    return ((bits(values) + 0x1000) & 0xFFFFE000).view("f4")


def narrow_product(error_in_second_launch=0):
    plugin, errors = Plugin("mine"), iter([0, error_in_second_launch])

    @plugin.kernel("fully_connected")
    def product(input, weights, bias, output, activation):
        output.array[...] = tf32(input.array) @ tf32(weights.array).T + bias.array
        output.array[0, 0] += next(errors)

    return results(plugin, [PRODUCT])[0]


def test_a_failure_of_the_variance_limit_gates_only_under_a_baseline_that_knows_it():
    result = narrow_product()
    assert (PRODUCT.revision, result.status, result.kind, result.revision) == (1, "fail", "variance", 2)
    assert result.message.startswith("variance: ")
    assert not judge_case([result], Baseline(LISTED, 1)).gates
    assert judge_case([result], Baseline(LISTED, 2)).gates
    assert judge_case([result], Baseline()).gates


def test_the_variance_limit_does_not_hide_an_older_fault_of_the_second_launch():
    result = narrow_product(error_in_second_launch=1e6)
    assert (result.kind, result.revision) == ("values", 1)
    assert result.message.startswith("second launch: ")
    assert judge_case([result], Baseline(LISTED, 1)).gates


class Masked(Operator):
    """A copy, whose elements after the first four are all that is specified."""

    name = "masked"
    inputs = {"input": ("f32",)}

    def infer(self, p):
        return p["input"].like(p["input"].shape)

    def golden(self, p, x, conventions):
        return Expected.exactly(x["input"]).unless(np.arange(x["input"].size) < 4)


@pytest.fixture
def masked():
    """The results for 4 and 16 elements, of a kernel that writes 42 where it may."""
    plugin = Plugin("mine")
    OPERATORS["masked"], CATALOGUE["masked"] = Masked(), Suite(list, lambda wide: [], list)

    @plugin.kernel("masked")
    def kernel(input, output):
        output.array[...] = input.array
        output.array[:4] = 42

    return results(plugin, matrix("masked", ["f32"], [(4,), (16,)]))


def test_a_case_whose_every_element_is_masked_is_a_skip_that_no_baseline_counts(masked):
    nothing, partly = masked
    assert (nothing.status, nothing.kind, partly.status) == ("skip", "unconstrained", "pass")
    for revision in (1, 2):
        assert judge_case([nothing], Baseline(LISTED, revision)).status == "skip"
    assert "skip" not in {rule.verb for rule in expectations(verdict_of(masked)).rules}
    assert verdict_of([nothing]).exit_status == 2


def test_the_reports_say_how_much_was_constrained(masked, tmp_path):
    write_reports(verdict_of(masked), tmp_path)
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [(row["constrained"], row["unspecified"]) for row in rows] == [("", "0"), ("0.75", "8")]
    assert "8 elements, in 1 of the passes" in (tmp_path / "report.html").read_text()


def hint_of(plugin, case):
    (result,) = results(plugin, [case])
    assert result.kind == "values", result
    return result.message.partition("all would be right under the convention ")[2]


@pytest.mark.parametrize(
    ("total", "hint"),
    [
        pytest.param(lambda rows: rows[:, :-1].sum(1), "", id="drops a term"),
        pytest.param(lambda rows: rows.sum(1).clip(S32.min, S32.max), "overflow_unspecified", id="saturates"),
    ],
)
def test_a_sum_is_told_of_overflow_only_if_its_results_fit_that(total, hint):
    plugin = Plugin("mine")

    @plugin.kernel("reduce_sum")
    def kernel(input, output, **attrs):
        output.array[...] = total(input.array.astype("i8")).astype("i4")

    every_row_overflows = CaseTensor("s32", (2, 4), values=(2**30 + 7,) * 4 + (-(2**30) - 9,) * 4)
    case = Case("large", "reduce_sum", {"input": every_row_overflows}, attrs={"axes": [1]})
    assert hint_of(plugin, case) == hint


@pytest.mark.parametrize("dtype", ["u8", "s8", "s16", "u16", "u32", "s32"])
@pytest.mark.parametrize("values", [(1.5, 3e9, -3e9, 1e30, "inf"), (1.5, 7e4, -7e4, 3e9, "-inf", "nan")])
def test_a_cast_as_in_c_is_told_of_its_conventions(dtype, values):
    plugin = Plugin("mine")

    @plugin.kernel("cast")
    def kernel(input, output, **attrs):
        """As x86 does it: through a signed integer, whose least value stands for all that does not fit."""
        least = -(2.0**63 if dtype == "u32" else 2.0**31)
        wide = input.array.astype("f8")
        output.array[...] = (
            np.where(np.abs(wide) < -least, wide, least).astype("i8").astype(output.array.dtype)
        )

    inputs = {"input": CaseTensor("f32", (len(values),), values=values)}
    words = hint_of(plugin, Case("far", "cast", inputs, {"output": CaseTensor(dtype)}))
    assert "overflow_unspecified" in words
    assert ("nan_unspecified" in words) == ("nan" in values and dtype == "s32")
