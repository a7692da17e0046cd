"""Figures that are derived from times: bandwidth, the share of a ceiling, and ratios between devices."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from opconform.reference.dtypes import QUANTIZED

from ..record.record import Result
from .comparison import verdict_in_pairs
from .gate import Verdict
from .noise import noise

CACHED_BYTES = 8 << 20  # smaller cases are timed with a warm cache, and held against the cache's bandwidth
SUSPECT_FRACTION = 1.25  # noise and the mix of reads and writes explain up to here
PAIRED_THRESHOLD = 5.0  # percent
_BYTES = ("u8", "s8", *QUANTIZED)


class Speed(NamedTuple):
    gbps: float | None = None
    gflops: float | None = None
    ceiling_fraction: float | None = None
    spread: float | None = None  # the samples' interquartile range over their median
    speedup: float | None = None  # the fastest other device's time over this one's
    paired: str = ""  # this one against that: faster, slower, same or cannot tell
    noise: str = ""  # reasons to doubt the time

    @property
    def suspect(self) -> bool:
        return (self.ceiling_fraction or 0) > SUSPECT_FRACTION


def geometric_mean(values: Iterable[float | None]) -> float | None:
    positive = [value for value in values if value]
    return statistics.geometric_mean(positive) if positive else None


def _operation_rate(result: Result, rates: dict[str, float]) -> float:
    """Without matrix units, a processor can do four products of bytes in the place of one of floats."""
    dtype = result.dtypes[0] if result.dtypes else ""
    if result.op == "fully_connected_hybrid" or dtype in _BYTES:
        return rates.get("byte_ops", 4 * rates["flops"])
    return rates.get("half_flops", rates["flops"]) if dtype in ("f16", "bf16") else rates["flops"]


def least_seconds(result: Result, rates: dict[str, float]) -> float:
    """What the device's ceilings allow. Bytes that are both read and written count as a copy."""
    assert result.work
    read, written, operations = result.work
    both = min(read, written)
    memory = 2 * both / rates["copy"] + (read - both) / rates["read"] + (written - both) / rates["write"]
    if read + written < CACHED_BYTES:
        memory = min(memory, (read + written) / rates["cached"])
    return max(memory, operations / _operation_rate(result, rates), 1 / rates["latency"])


def _spread(samples: tuple[float, ...]) -> float | None:
    if len(samples) < 2 or not min(samples):
        return None
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return (high - low) / median


def paired_verdict(other: Result, own: Result) -> str:
    """From the rounds that both were in."""
    theirs, ours = (dict(zip(r.rounds or count(), r.samples_us, strict=False)) for r in (other, own))
    both = theirs.keys() & ours.keys()
    verdict = verdict_in_pairs([theirs[n] for n in both], [ours[n] for n in both], PAIRED_THRESHOLD)
    # Reports show the two times, and a verdict must not contradict them.
    gain = (other.time_us or 0) - (own.time_us or 0)
    is_contradicted = (verdict == "faster" and gain <= 0) or (verdict == "slower" and gain >= 0)
    return "cannot tell" if is_contradicted else verdict


def _timed(verdict: Verdict) -> list[Result]:
    """No figure is derived from an emulator's times."""
    emulated = verdict.emulated
    passed = (row.result for row in verdict.rows if row.status == "pass")
    return [result for result in passed if result.time_us and result.work and result.device not in emulated]


def sampled_by_case(verdict: Verdict) -> dict[str, list[Result]]:
    """What `bench` timed, the fastest first."""
    sampled = defaultdict(list)
    for result in _timed(verdict):
        if result.samples_us:
            sampled[result.case].append(result)
    return {
        case: sorted(results, key=lambda result: result.time_us or 0) for case, results in sampled.items()
    }


def speeds(verdict: Verdict) -> dict[tuple[str, str], Speed]:
    """By device and case, for each passing case with a time. Ratios and ceilings come only from `bench`."""
    rates, sampled = verdict.ceilings, sampled_by_case(verdict)
    figures = {}
    for result in _timed(verdict):
        assert result.time_us and result.work
        seconds, (read, written, operations) = result.time_us / 1e6, result.work
        rival = next((other for other in sampled.get(result.case, ()) if other is not result), None)
        figures[result.device, result.case] = Speed(
            (read + written) / seconds / 1e9,
            operations / seconds / 1e9 if operations else None,
            least_seconds(result, rates[result.device]) / seconds if result.device in rates else None,
            _spread(result.samples_us),
            (rival.time_us or 0) / result.time_us if rival else None,
            paired_verdict(rival, result) if rival else "",
            noise(result) if result.samples_us else "",
        )
    return figures
