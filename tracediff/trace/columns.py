"""The one columnar form that every reader returns.

Times are integer nanoseconds on one clock. Text columns hold indexes into `Trace.names`.
-1 means "none" in every index column. Rows may come in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracediff.base.terms import Notice, Vendor
from tracediff.trace.kinds import LaunchKind as LaunchKind
from tracediff.trace.kinds import RangeKind as RangeKind
from tracediff.trace.operands import Operands

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
_Table = TypeVar("_Table", bound="Columns")


@dataclass
class Columns:
    """Arrays of equal length. An optional column is None where the format lacks it."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self: _Table, rows: Ints | Mask) -> _Table:
        # Each column would search a mask, or widen narrow indexes, anew.
        places = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
        present = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(self, **{name: c[places] for name, c in present.items() if c is not None})

    def take_in_place(self, rows: Ints | Mask) -> None:
        """Only one column at a time is held twice."""
        for each in fields(self):
            if (column := getattr(self, each.name)) is not None:
                setattr(self, each.name, column[rows] if rows.dtype == bool else column.take(rows))


@dataclass
class DeviceEvents(Columns):
    start_ns: Ints
    duration_ns: Ints  # as recorded, even if negative: attribution judges it
    name: Ints
    role: Ints  # index into terms.ROLES
    device: Ints
    stream: Ints
    launch: Ints  # row of `Trace.launches`
    count: Ints | None = None  # a table of totals: how many events the row sums
    op: Ints | None = None  # the op's name, where the event itself carries it
    operands: Ints | None = None  # index into `Trace.operands`
    op_call: Ints | None = None  # equal for the kernels of one call of that op; without it, each is a call
    step: Ints | None = None  # the format's own step number
    bound: Ints | None = None  # index into terms.BOUNDS, from core types and pipe ratios
    origin: Ints | None = None  # where a simulator took the time from, such as MEASURED
    kernel_type: Ints | None = None  # the profiled kernel type that a simulator took the time from
    size_bytes: Ints | None = None  # of a copy or fill
    blocks: Ints | None = None  # the product of a kernel's grid, in blocks of threads
    scope: Ints | None = None  # its modules' names joined with `/`, where the event itself carries them
    direction: Ints | None = None  # index into terms.DIRECTIONS, beside `scope`
    graph: Ints | None = None  # of a replay that was traced as one span: which graph it is of


@dataclass
class Launches(Columns):
    start_ns: Ints
    duration_ns: Ints
    thread: Ints
    kind: Ints  # LaunchKind
    kernel: Ints  # the kernel's name, where the call records it (ROCm)
    name: Ints  # the call's own, such as cudaLaunchKernel
    op: Ints | None = None  # the row of `Trace.ranges` whose external id the call or its kernel carries


@dataclass
class HostRanges(Columns):
    start_ns: Ints
    duration_ns: Ints
    thread: Ints
    kind: Ints  # RangeKind
    name: Ints
    order: Ints  # among ranges with the same start and end, the lower is the outer
    operands: Ints  # index into `Trace.operands`
    sequence: Ints  # the autograd sequence number


@dataclass
class Flows(Columns):
    """Links from a point inside a forward op to a point inside its backward op."""

    forward_thread: Ints
    forward_ns: Ints
    backward_thread: Ints
    backward_ns: Ints


@dataclass
class MemoryEvents(Columns):
    """What the framework's allocator gave out and took back. Old profilers have no address or totals."""

    time_ns: Ints
    thread: Ints
    device: Ints  # -1 for the CPU
    address: Ints
    bytes: Ints  # negative when freed
    total_allocated: Ints  # bytes on that device, after the event
    total_reserved: Ints


def from_rows(table: type[_Table], rows: Sequence[Sequence[int]] = (), **optional: Sequence[int]) -> _Table:
    """Build a table from tuples of its required columns, in field order, plus whole optional columns."""
    required = [f.name for f in fields(table) if f.default is not None]
    matrix = np.array(rows, dtype=np.int64).reshape(len(rows), len(required))
    columns: dict[str, Any] = {name: matrix[:, i].copy() for i, name in enumerate(required)}
    return table(**columns, **{name: np.array(c, dtype=np.int64) for name, c in optional.items()})


def joined(first: _Table, *others: _Table) -> _Table:
    """The tables' rows in order. An optional column that only some have is -1 in the rest."""
    columns = {}
    for name in (each.name for each in fields(first)):
        parts = [(getattr(table, name), len(table)) for table in (first, *others)]
        if any(part is not None for part, _ in parts):
            columns[name] = np.concatenate(
                [np.full(n, -1, dtype=np.int32) if part is None else part for part, n in parts]
            )
    return type(first)(**columns)


class Interner(dict[Any, int]):
    """Numbers values in order of first sight: `ids[value]`. `list(ids)` is the table."""

    def __missing__(self, value: Any) -> int:
        self[value] = number = len(self)
        return number


@dataclass
class Trace:
    """What one rank recorded. It may hold several devices; each is reduced on its own."""

    format: str
    names: list[str]
    events: DeviceEvents
    launches: Launches = field(default_factory=lambda: from_rows(Launches))
    ranges: HostRanges = field(default_factory=lambda: from_rows(HostRanges))
    flows: Flows = field(default_factory=lambda: from_rows(Flows))
    operands: Sequence[Operands] = ()
    memory: MemoryEvents = field(default_factory=lambda: from_rows(MemoryEvents))
    epoch_ns: int | None = None  # add it to a time to get Unix time; never for a snapshot
    has_stacks: bool = False  # Python frames were recorded, even if none was kept
    has_op_stacks: bool = (
        False  # what `with_stack` gave in an early PyTorch: a text for each op, and no modules
    )
    device_name: str = ""
    vendor: Vendor = "unknown"
    compute_units: int | None = None
    memory_gib: int | None = None  # only of a device without a name
    rank: int | None = None
    world_size: int | None = None
    versions: dict[str, str] = field(default_factory=dict)  # driver, runtime, libraries
    options: dict[str, str] = field(default_factory=dict)  # the profiler's own
    unrecorded: tuple[str, ...] = ()  # categories that this format cannot hold, or terms.COPIES
    reported_total_ns: int | None = None  # the total that a table states for itself
    from_torch_profiler: bool = False  # its options add ops, shapes and stacks, and its step() marks steps
    is_simulated: bool = False  # the times are a simulator's estimates
    salvaged: bool = False  # part of the file was lost
    notices: list[Notice] = field(default_factory=list)

    @property
    def records_host(self) -> bool:
        """Whether it can tell anything of what the host did."""
        on_host = ~np.isin(self.ranges.kind, (RangeKind.DEVICE_ANNOTATION, RangeKind.PROFILER))
        return self.has_stacks or len(self.launches) > 0 or bool(on_host.any())

    @property
    def links_launches(self) -> bool:
        """A device event without a launch has lost it."""
        return self.from_torch_profiler or len(self.launches) > 0

    @property
    def is_totals(self) -> bool:
        """A summary table: no start times, streams or steps."""
        return self.events.count is not None
