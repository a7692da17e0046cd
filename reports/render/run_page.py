"""`report.html`: one file, with no network. Only the charts and the table of all results use scripts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from opconform.reference.dtypes import ANY

from ..analysis.contests import contests, outcomes
from ..analysis.gate import Verdict
from ..analysis.model_time import model_times
from ..analysis.noise import legend
from ..analysis.rows import FAILING, UNGATED, tally
from ..analysis.speed import PAIRED_THRESHOLD, SUSPECT_FRACTION, Speed
from ..analysis.tallies import Matrix, allowances_in_play, reasons, standing, unspecified_elements
from . import models
from .failures import Group, failure_groups
from .pages import packed, packed_columns, write_page
from .table import Columns
from .text import printable, repro_command

MOST_GROUPS = 200  # of failures
_SHOWN = ("device", "op", "case", "node", "message", "host", "bytes", "range_used", "time_us")


def _shades(picture: Sequence[str]) -> dict[int, str]:
    """For each digit of `Result.picture` but 0, an SVG path over the cells that have it."""
    paths: dict[int, str] = defaultdict(str)
    for y, row in enumerate(picture):
        for run in re.finditer(r"([1-9])\1*", row):
            paths[int(run[1])] += f"M{run.start()} {y}h{len(run[0])}v1H{run.start()}z"
    return paths


def _facts(verdict: Verdict) -> dict[str, dict[str, list[str]]]:
    """By device, every value of each fact: its shards may have run on unlike machines."""
    facts: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for part in verdict.parts:
        for device in part.header.devices:
            hosts = {result.host for result in part.results if result.device == device.name} - {""}
            facts[device.name]["host"] |= hosts or {part.header.host}
            for name, value in {**device.details, "description": device.description}.items():
                facts[device.name][name].add(value)
    return {device: {name: sorted(values) for name, values in of.items()} for device, of in facts.items()}


def _anchors(groups: Sequence[Group]) -> dict[tuple[str, str, str], int]:
    """For each chip of the overview, the number of the first group that it counts."""
    anchors: dict[tuple[str, str, str], int] = {}
    for number, group in enumerate(groups, 1):
        anchors.setdefault((group.device, group.op, group.label), number)
    return anchors


def _evidence(verdict: Verdict, folder: Path) -> Iterator[list[object]]:
    """What evidence.js shows of a case that failed, expectedly or not."""
    for row in verdict.rows:
        if row.failed or row.status == "xfail":
            result = row.result
            group = result.device, result.case, f"{row.status} {row.label}", result.kind
            command = repro_command(verdict, folder, result)
            texts = *group, result.host, row.message, "\n".join(result.examples), command
            yield [*map(printable, texts), result.wrong, result.picture]


def write_run_page(
    verdict: Verdict, figures: Mapping[tuple[str, str], Speed], table: Columns, path: Path
) -> None:
    groups = failure_groups(verdict)
    shown = {name: table[name] for name in (*_SHOWN, *Speed._fields)}
    shown["case"] = [case or node for case, node in zip(table["case"], table["node"], strict=True)]
    shown["status"] = [
        UNGATED if status in FAILING and not gates else status
        for status, gates in zip(table["status"], table["gates"], strict=True)
    ]
    write_page(
        "run.html.j2",
        path,
        verdict=verdict,
        headline=verdict.headline,
        header=verdict.parts[0].header,
        devices=verdict.devices,
        allowances=allowances_in_play(verdict),
        unspecified=unspecified_elements(verdict),
        facts=_facts(verdict),
        counts=tally(verdict.rows),
        matrix=Matrix(verdict),
        groups=groups,
        anchors=_anchors(groups[:MOST_GROUPS]),
        most_groups=MOST_GROUPS,
        reasons={status: reasons(verdict, status) for status in ("skip", "xfail")},
        models=models,
        model_times=partial(model_times, verdict),
        ceilings=verdict.ceilings,
        speeds=figures,
        contests=contests(verdict, figures),
        outcomes=outcomes,
        paired_threshold=PAIRED_THRESHOLD,
        noise=legend([speed.noise for speed in figures.values()]),
        suspects=sum(speed.suspect for speed in figures.values()),
        results=packed_columns(shown),
        evidence=packed(list(_evidence(verdict, path.parent))),
        timed=any(row.result.time_us is not None for row in verdict.rows),
        suspect_fraction=SUSPECT_FRACTION,
        dtypes=ANY,
        dtypes_of={op: taken for part in verdict.parts for op, taken in part.header.dtypes.items()},
        standing=standing,
        shades=_shades,
        repro=partial(repro_command, verdict, path.parent),
    )
