"""Takes the runs of a snapshot apart, and puts some of them together again."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from tracediff.base.terms import Reading
from tracediff.snapshot.combine import H
from tracediff.snapshot.core import Core
from tracediff.snapshot.merge import Merger
from tracediff.snapshot.tables import Row, Table


def runs_of(core: Core) -> list[int]:
    return sorted({lane.run for lane in core.lanes})


class RunKeeper(Merger):
    """Also keeps each run on its own, since the merged tables sample fewer of its steps."""

    def __init__(self, reading: Reading | None = None) -> None:
        super().__init__(reading)
        self._by_run: dict[int, Merger] = defaultdict(Merger)

    def keep(self, part: Core, label: str) -> None:
        for run in runs_of(part):
            self._by_run[run].keep(only_runs(part, [run]), label)
        super().keep(part, label)

    def runs(self) -> list[Core]:
        return [self._by_run[run].result() for run in sorted(self._by_run)]


def together(runs: Iterable[Core]) -> Core:
    """The snapshot that the files of these runs would give."""
    merger = Merger()
    for run in runs:
        merger.keep(run.bare().model_copy(deep=True), "the runs")
    return merger.result()


def only_runs(core: Core, runs: Collection[int]) -> Core:
    """A copy. Times and counters are exact if every step of these runs is sampled, and else scaled up.

    A kernel's calls and FLOPs are not kept by step, so they are shared evenly.
    """
    chosen = core.bare().model_copy(deep=True)
    chosen.lanes = [lane for lane in chosen.lanes if lane.run in runs]
    if len(chosen.lanes) == len(core.lanes):
        return chosen
    for table in chosen.tables:
        if table.sampled:
            _keep_sampled(table, chosen, runs)
        else:
            _keep_share(table, len(chosen.lanes) / len(core.lanes))
    chosen.tables = [table for table in chosen.tables if table.nodes]
    return chosen


def _keep_sampled(table: Table, chosen: Core, runs: Collection[int]) -> None:
    lanes = [lane for lane in chosen.lanes if lane.stage == table.stage]
    steps = [series.steps for lane in lanes for series in lane.series if series.order() == table.order()]
    slots = [slot for slot, step in enumerate(table.sampled) if step[0] in runs]
    table.rearrange_samples(slots)
    table.sampled = [table.sampled[slot] for slot in slots]
    if not slots:
        _keep_share(table, sum(steps) / table.steps)
        return
    share, table.steps = sum(steps) / table.steps, sum(steps)
    steps_a_sample = table.steps / len(slots)
    for node in table.nodes:
        node.calls = round(node.calls * share)
        node.rows = [row for row in node.rows if any(row.samples_us) or not row.total_us]
        for row in node.rows:
            _scale(row, share)
            row.total_us = round(sum(row.samples_us) * steps_a_sample, 3)
            if row.overlap_samples_us:
                row.overlap_us = round(sum(row.overlap_samples_us) * steps_a_sample, 3)
    table.nodes = [node for node in table.nodes if node.rows]

    firsts = [slot for slot, step in enumerate(table.sampled) if step[3] == 0]

    def restated(rows: list[H]) -> list[H]:
        for row in rows:
            row.total = round(sum(row.samples) * steps_a_sample, 3)
            unsampled = (len(steps) - len(firsts)) * row.total / table.steps
            row.first = round(sum(row.samples[slot] for slot in firsts) + unsampled, 3)
            row.steps = round(sum(map(bool, row.samples)) * steps_a_sample)
        return [row for row in rows if row.total]

    table.idle, table.held, table.counts = restated(table.idle), restated(table.held), restated(table.counts)


def _keep_share(table: Table, share: float) -> None:
    """With no samples, nothing tells the runs apart."""
    table.steps = round(table.steps * share)
    for _, row in table.rows():
        _scale(row, share)
    table.idle, table.held, table.counts = [], [], []
    if not share:
        table.nodes = []


def _scale(row: Row, share: float) -> None:
    row.total_us, row.overlap_us = round(row.total_us * share, 3), round(row.overlap_us * share, 3)
    for name in ("count", "op_calls", "flops", "size_bytes", "bus_bytes"):
        if getattr(row, name) is not None:
            setattr(row, name, round(getattr(row, name) * share))
