"""Merges the snapshots of ranks and runs, one at a time, so that memory does not grow with their number."""

import re
from collections import Counter, defaultdict
from itertools import count

from tracediff.base.errors import FileError
from tracediff.base.terms import Reading
from tracediff.snapshot.core import Core, Warning
from tracediff.snapshot.folding import fold, regroup
from tracediff.snapshot.lanes import Lane
from tracediff.snapshot.model import DERIVED_CODES
from tracediff.snapshot.sampling import thin
from tracediff.snapshot.spelling import spelled_alike
from tracediff.snapshot.versions import as_version_1, is_from_version_1

# The ranks of a run are captured together. Their hosts' clocks differ by far less than this.
MAX_CAPTURE_GAP_NS = 10 * 10**9
_FOLD_EVERY = 64  # parts; only inputs with many different shapes need it


class Merger:
    """Distinct ranks that were captured together form one run, unless `reading` says otherwise."""

    def __init__(self, reading: Reading | None = None) -> None:
        self.reading = reading
        self.core: Core | None = None
        self._parts = 0
        self._first_run = 0  # of the current folder
        self._seen: Counter[int | None] = Counter()  # runs that each rank has in it
        self._runs: dict[int, dict[int, Lane]] = defaultdict(dict)  # in it: a lane of each rank

    def next_folder(self) -> None:
        """What follows is of other runs than what came before."""
        if self.reading != "ranks":
            self._first_run += max(self._seen.values(), default=0)
            self._seen.clear()
            self._runs.clear()

    def add(self, parts: list[Core], label: str) -> None:
        """`parts` came from one file, and are used up."""
        if self.reading == "runs":
            self.next_folder()
        lanes = [lane for part in parts for lane in part.lanes]
        places = self._as_ranks(lanes, label) if self.reading == "ranks" else self._as_runs(lanes)
        for part in parts:
            self._move(part, places)
            part.warnings = [warning for warning in part.warnings if warning.code not in DERIVED_CODES]
            self.keep(part, label)

    def keep(self, part: Core, label: str) -> None:
        """As `add`, for a part whose runs and ranks are numbered already."""
        self.core = part if self.core is None else _merged(self.core, part, label)
        self._parts += 1
        if self._parts % _FOLD_EVERY == 0:
            self._shrink(self.core)

    def result(self) -> Core:
        if self.core is None:
            raise ValueError("nothing was added")
        if self._parts > 1:
            self._shrink(self.core)
        return self.core.bare()

    @staticmethod
    def _shrink(core: Core) -> None:
        thin(core.lanes)
        fold(core)

    def _as_runs(self, lanes: list[Lane]) -> dict[tuple[int, int | None], tuple[int, int | None]]:
        runs = max(lane.run for lane in lanes) + 1
        ranks = {lane.rank or 0 for lane in lanes}
        offset = max(self._seen.values(), default=0)
        if all(lane.rank is not None for lane in lanes):
            offset = next(run for run in count() if self._fits(lanes, run))
        for rank in ranks:
            self._seen[rank] = max(self._seen[rank], offset + runs)
        for lane in lanes:
            self._runs[offset + lane.run][lane.rank or 0] = lane
        return {(lane.run, lane.rank): (self._first_run + offset + lane.run, lane.rank) for lane in lanes}

    def _fits(self, lanes: list[Lane], offset: int) -> bool:
        """The runs from `offset` on lack these ranks, and were not captured at another time."""
        for lane in lanes:
            others = self._runs.get(offset + lane.run, {})
            if lane.rank in others:
                return False
            if others and not any(_captured_together(lane, other) for other in others.values()):
                return False
        return True

    def _as_ranks(
        self, lanes: list[Lane], label: str
    ) -> dict[tuple[int, int | None], tuple[int, int | None]]:
        if len({lane.run for lane in lanes}) > 1:
            raise FileError(label, "it holds several runs, so it cannot be a rank", "leave out --as ranks")
        places: dict[tuple[int, int | None], tuple[int, int | None]] = {}
        for run, rank in dict.fromkeys((lane.run, lane.rank) for lane in lanes):
            free = (
                rank
                if rank is not None and rank not in self._seen
                else max((r or 0 for r in self._seen), default=-1) + 1
            )
            self._seen[free] = 1
            places[run, rank] = (0, free)
        return places

    @staticmethod
    def _move(part: Core, places: dict[tuple[int, int | None], tuple[int, int | None]]) -> None:
        moved = {}
        for lane in part.lanes:
            old = lane.key()
            lane.run, lane.rank = places[lane.run, lane.rank]
            moved[old] = lane.key()
        for table in part.tables:
            table.sampled = [(*moved[step[:3]], step[3]) for step in table.sampled]


def _captured_together(a: Lane, b: Lane) -> bool:
    if a.captured_ns is None or b.captured_ns is None:
        return True
    starts, ends = zip(a.captured_ns, b.captured_ns, strict=True)
    return bool(max(starts) - min(ends) <= MAX_CAPTURE_GAP_NS)


def _merged(a: Core, b: Core, label: str) -> Core:
    if a.clock != b.clock:
        raise FileError(label, "it mixes CPU-only time with the other inputs' device time", "pass them apart")
    if a.stepless != b.stepless:
        raise FileError(
            label, "a table of totals and a timeline cannot be merged", "pass only one file of a run"
        )
    if b.lanes[0].key() < a.lanes[0].key():
        a, b = b, a
    a, b = spelled_alike(a, b)
    if is_from_version_1(a) or is_from_version_1(b):
        a, b = as_version_1(a), as_version_1(b)
    a.measured = [name for name in a.measured if name in b.measured]
    a.profiled = sorted({*a.profiled, *b.profiled})
    a.salvaged |= b.salvaged
    a.architecture = a.architecture if a.architecture == b.architecture else None
    a.unrecorded = sorted({*a.unrecorded, *b.unrecorded})
    for name in ("labels", "versions", "options", "structures", "sized_by"):
        setattr(a, name, dict(sorted((getattr(b, name) | getattr(a, name)).items())))
    a.warnings = _merged_warnings(a.warnings + b.warnings)
    a.lanes = sorted(a.lanes + b.lanes, key=Lane.key)
    regroup(a, a.tables + b.tables)
    return a


def _merged_warnings(warnings: list[Warning]) -> list[Warning]:
    """Warnings that differ only in their figures become one, which counts the traces."""
    merged: dict[tuple[str, str], Warning] = {}
    for warning in sorted(warnings, key=lambda w: (w.code, w.message)):
        key = warning.code, re.sub(r"[\d.,]+( [mu]?s\b)?|e?s\b", "", warning.message)
        if (kept := merged.setdefault(key, warning)) is not warning:
            kept.traces += warning.traces
    return list(merged.values())
