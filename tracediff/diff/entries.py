"""One side's rows as weighted times a step, which alignment and causes then work on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from tracediff.base.terms import Direction, Job
from tracediff.diff.roles import Roles
from tracediff.diff.samples import Steps, figure
from tracediff.diff.terms import change
from tracediff.kernels.names import without_tile
from tracediff.kernels.peaks import Peaks
from tracediff.query.rates import Tally
from tracediff.snapshot.tables import Node, Row

MIN_RATED = 0.5  # of a row's time; a rate that rests on less would be misread as the whole row's
_NO_RATES = Tally()


@dataclass(slots=True)
class Entry:
    row: Row
    phase: str
    path: str
    direction: Direction
    op: str  # after aliases, as is the kernel
    kernel: str
    us: float
    per_step: float  # turns the row's sums into weighted figures a step
    net_share: float = 1
    job: Job | None = None  # its part and role, where both sides have them
    place: str = ""  # its module path after alignment

    @property
    def net_us(self) -> float:
        """Of overlap, which only the rows of parts know."""
        return self.us * self.net_share

    @property
    def category(self) -> str:
        return self.row.category

    @property
    def key(self) -> tuple[object, ...]:
        """Tells its work from all other, as a finding remembers it."""
        return self.phase, self.path, self.direction, self.job, self.op, self.row.inputs, self.kernel

    @property
    def is_kernel(self) -> bool:
        return self.row.role not in ("copy", "fill")


def entries_of(
    steps: Steps, phase: str, weight: float, aliases: Mapping[str, str], roles: Roles
) -> list[Entry]:
    """An op in a module gets the median of its time a step, and its rows share that by their sums.

    Rows alone would have no useful median where shapes change from step to step.
    """
    groups: dict[tuple[object, ...], list[tuple[Node, Row, list[float]]]] = defaultdict(list)
    for node, row, vector in steps.rows():
        key = node.path, node.direction, roles.job(row), row.category, row.op or row.kernel
        groups[key].append((node, row, vector))
    entries = []
    for members in groups.values():
        time_us = weight * figure(steps.row_samples([vector for _, _, vector in members]))
        sums = [sum(map(vector.__getitem__, steps.sampled_steps)) for _, _, vector in members]
        whole = sum(sums) or 1
        entries += [
            Entry(
                row,
                phase,
                node.path,
                node.direction,
                op=aliases.get(row.op, row.op),
                kernel=aliases.get(row.kernel) or aliases.get(without_tile(row.kernel), row.kernel),
                us=time_us * part / whole,
                per_step=weight / steps.lane_steps,
                net_share=_net_share(row),
                job=roles.job(row),
            )
            for (node, row, _), part in zip(members, sums, strict=True)
        ]
    return entries


def _net_share(row: Row) -> float:
    """In its median step, since a few steps may overlap far more or less than the rest."""
    if not row.overlap_samples_us:
        return row.net_us / row.total_us if row.total_us else 1
    pairs = zip(row.net_samples_us, row.samples_us, strict=False)
    return median([net_us / time_us for net_us, time_us in pairs if time_us] or [1])


def net_time_of(entries: Iterable[Entry]) -> float:
    return sum(entry.net_us for entry in entries)


def time_of(entries: Iterable[Entry]) -> float:
    return sum(entry.us for entry in entries)


def kernel_calls(entries: Iterable[Entry]) -> float:
    return sum(entry.row.count * entry.per_step for entry in entries)


def op_calls(entries: Iterable[Entry]) -> float:
    """Kernels count as calls where there is no op."""
    return sum((entry.row.op_calls if entry.op else entry.row.count) * entry.per_step for entry in entries)


def main_category(entries: Iterable[Entry]) -> str:
    time_us: dict[str, float] = defaultdict(float)
    for entry in entries:
        time_us[entry.category] += entry.us
    return max(sorted(time_us), key=lambda category: round(time_us[category], 6))


def tally_of(entries: Iterable[Entry]) -> Tally:
    tally = Tally(entry.row for entry in entries)
    if tally.flops_ns < MIN_RATED * tally.time_ns:
        tally.flops_ns = 0
    if tally.bytes_ns < MIN_RATED * tally.time_ns:
        tally.bytes_ns = 0
    return tally


@dataclass(frozen=True)
class Scales:
    """What turns two sides' sums into the fields of a row."""

    base_peaks: Peaks | None
    new_peaks: Peaks | None
    comparable: bool

    def of_sums(
        self, times: tuple[float, float], calls: tuple[float, float], tallies: tuple[Tally, Tally]
    ) -> dict[str, Any]:
        """The fields of `RowChange`."""
        fields: dict[str, Any] = {**change(*times, comparable=self.comparable)}
        peaks = self.base_peaks, self.new_peaks
        for side, count, tally, limits in zip(("base", "new"), calls, tallies, peaks, strict=True):
            fields[f"{side}_calls"] = round(count, 3)
            for name, rate in tally.rates(limits).items():
                fields[f"{side}_{name}"] = rate
        return fields

    def of_ops(self, base: list[Entry], new: list[Entry]) -> dict[str, Any]:
        return self.of_sums(
            (time_of(base), time_of(new)), (op_calls(base), op_calls(new)), (tally_of(base), tally_of(new))
        )

    def of_kernels(self, base: list[Entry], new: list[Entry], *, rated: bool = True) -> dict[str, Any]:
        tallies = (tally_of(base), tally_of(new)) if rated else (_NO_RATES, _NO_RATES)
        return self.of_sums((time_of(base), time_of(new)), (kernel_calls(base), kernel_calls(new)), tallies)
