"""One device's events with everything known about who launched them. Each stage fills in its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracediff.attribute.spans import Spans
from tracediff.base.errors import TracediffError
from tracediff.base.terms import Lengths, Notice, Phase
from tracediff.kernels.names import stable_name
from tracediff.trace.arrays import constant, lowest, narrow, no_rows, pick, sorted_rows, with_rows
from tracediff.trace.columns import (
    DeviceEvents,
    HostRanges,
    Interner,
    Ints,
    LaunchKind,
    Mask,
    RangeKind,
    Trace,
    from_rows,
)
from tracediff.trace.operands import Operands

MAX_DEPTH = 2000  # of modules or ops; real models nest about 10 deep
MAX_CLOCK_SKEW_NS = 1_000_000  # a launch that is further from the op of its id is not that op's


class UnusableTraceError(TracediffError):
    """Raised without the file's name, which attribution does not know."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


def check_depth(depth: Ints, what: str) -> None:
    if len(depth) and depth.max() >= MAX_DEPTH:
        raise UnusableTraceError(
            f"its {what} nest over {MAX_DEPTH:,} deep", "check the model for runaway recursion"
        )


class StepKind(NamedTuple):
    phase: Phase = "step"
    requests: int | None = None
    tokens: int | None = None
    prefills: int | None = None  # of a mixed step's requests
    work: str = ""  # what it does, such as `training`


class Window(NamedTuple):
    """A step's part of the device's timeline, and of the host's."""

    begin_ns: int = 0
    end_ns: int = 0
    host_begin_ns: int = 0
    calls_begin_ns: int = 0  # from here on, and up to the next, the host's calls count in this step
    calls_end_ns: int = 0
    opens: bool = False  # it follows no recorded step, so the wait before its mark is unknown


class Windows(NamedTuple):
    """Each step's `Window`, as columns."""

    begin_ns: Ints
    end_ns: Ints
    host_begin_ns: Ints
    calls_begin_ns: Ints
    calls_end_ns: Ints
    opens: Ints


@dataclass
class Step:
    kind: StepKind = StepKind()  # noqa: RUF009 - immutable
    lengths: Lengths | None = None
    mark_ns: tuple[int, int] | None = None  # its mark's start and end on the host
    complete: bool = True
    window: Window = Window()  # noqa: RUF009 - immutable
    is_beside_loop: bool = False  # work before or after the loop whose iterations the other steps are


class Site(NamedTuple):
    """The op that owns a kernel."""

    op: str
    operands: Operands
    stack: tuple[str, ...]  # every op around the launch, outermost first
    priced: bool = True  # False where nested ops hold the FLOPs


class CallKind(NamedTuple):
    type: str
    variant: str = ""  # an id from the call's structure
    inferred: bool = False


@dataclass
class Calls:
    """Module calls, as a tree."""

    parent: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    kind: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    kinds: Interner = field(default_factory=Interner)  # of CallKind
    parts: dict[str, dict[str, int]] = field(default_factory=dict)  # what each variant is made of

    def extend(self, parent: Ints, kind: Ints) -> None:
        self.parent, self.kind = np.concatenate([self.parent, parent]), np.concatenate([self.kind, kind])

    def add_root(self, name: str) -> int:
        self.extend(np.array([-1]), np.array([self.kinds[CallKind(name)]]))
        return len(self.parent) - 1


def name_mask(names: Sequence[str], ids: Ints, test: Callable[[str], object]) -> Mask:
    """`test` of each row's name, worked out once a name."""
    passed = np.zeros(len(names), dtype=bool)
    used = np.flatnonzero(np.bincount(ids))
    passed[used] = [bool(test(names[number])) for number in used.tolist()]
    return passed.take(ids)


def renamed(names: Sequence[str], ids: Ints, rename: Callable[[str], str]) -> tuple[Ints, list[str]]:
    """Each row's new name, as an index into a sorted table, so that the file's order does not show."""
    used = np.flatnonzero(np.bincount(ids))
    new = [rename(names[number]) for number in used.tolist()]
    table = sorted(set(new))
    position = {name: number for number, name in enumerate(table)}
    lookup = np.zeros(len(names), dtype=np.int32)
    lookup[used] = [position[name] for name in new]
    return lookup.take(ids), table


def ranges_of(trace: Trace, kind: RangeKind, test: Callable[[str], object] | None = None) -> HostRanges:
    rows = np.flatnonzero(trace.ranges.kind == kind)
    if test:
        rows = rows[name_mask(trace.names, trace.ranges.name[rows], test)]
    return trace.ranges.take(rows)


def launch_times(trace: Trace) -> Ints:
    """Launches and ops are stamped by two clocks, so a launch can seem to come just before its own op."""
    launches, ranges = trace.launches, trace.ranges
    if launches.op is None:
        return launches.start_ns
    early_ns = pick(ranges.start_ns, launches.op, 0) - launches.start_ns
    is_early = (launches.op >= 0) & (early_ns > 0) & (early_ns <= MAX_CLOCK_SKEW_NS)
    is_early &= pick(ranges.thread, launches.op) == launches.thread
    return launches.start_ns + np.where(is_early, early_ns, 0)


class Work:
    """Columns are parallel to `events`, which are sorted by start in place."""

    def __init__(self, trace: Trace, events: DeviceEvents, *, on_cpu: bool = False) -> None:
        self.trace, self.on_cpu = trace, on_cpu
        kernel, self.kernels = renamed(trace.names, events.name, str if on_cpu else stable_name)
        launch_ns = pick(launch_times(trace), events.launch, 0)
        if not (events.start_ns[1:] > events.start_ns[:-1]).all():
            further = (launch_ns, events.stream, events.duration_ns, kernel)
            order = sorted_rows([events.start_ns], lambda tied: [key[tied] for key in further])
            events.take_in_place(order)
            kernel, launch_ns = kernel[order], launch_ns[order]
        self.events, self.kernel, self.launch_ns = events, kernel, launch_ns
        self.linked: Mask = self.events.launch >= 0
        self.thread = pick(narrow(trace.launches.thread), self.events.launch)
        self.replayed: Mask = pick(trace.launches.kind, self.events.launch) == LaunchKind.GRAPH

        size = len(events)
        self.overrun_ns = constant(size, 0)  # clipped off `events.duration_ns`
        self.step: Ints = no_rows(size)
        self.steps: list[Step] = []
        self.marked_by = ""
        self.sized_by: dict[str, str] = {}  # for a phase whose marks count no tokens
        self.aside: Ints = np.zeros(size, dtype=np.int8)  # index into terms.ASIDES, for work in no step
        self.call: Ints = no_rows(size)
        self.calls = Calls()
        self.direction = np.zeros(size, dtype=np.int8)  # index into terms.DIRECTIONS
        self.site = constant(size)
        self.sites = Interner()  # of Site
        self.op_call = constant(size)  # equal for the kernels of one call of an op
        self.ops = Spans(from_rows(HostRanges))
        self.innermost_op = constant(size)  # the row of `ops` that launched it
        self.source = constant(size)
        self.sources = Interner()
        self.notices: list[Notice] = []

    def __len__(self) -> int:
        return len(self.kernel)

    @cached_property
    def first_of_launch(self) -> Mask:
        """The event with which each launch's work begins: only a graph's has more."""
        first = lowest(self.events.launch, np.arange(len(self)), len(self.trace.launches))
        is_first = np.zeros(len(self), dtype=bool)
        is_first[first[first < len(self)]] = True
        return is_first

    def windows(self) -> Windows:
        columns = np.array([step.window for step in self.steps], dtype=np.int64)
        return Windows(*columns.reshape(-1, len(Window._fields)).T.copy())

    def give_ops(self, rows: Ints, site: Ints | list[int], op_call: Ints) -> None:
        self.site, self.op_call = with_rows(self.site, rows, site), with_rows(self.op_call, rows, op_call)

    def lengths(self) -> tuple[Ints, list[Lengths]]:
        """Each event's sequence lengths, as an index into the list, or -1."""
        ids = Interner()
        by_step = np.array([ids[step.lengths] if step.lengths else -1 for step in self.steps], dtype=np.int32)
        return (pick(by_step, self.step) if ids else constant(len(self))), list(ids)
