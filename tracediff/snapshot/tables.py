"""Where the time of one kind of step went: by module and kernel, by layer, and on the host."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import Field

from tracediff.base.module_paths import type_of
from tracediff.base.terms import Bound, Direction, Part, PartRole, Reason, Role
from tracediff.snapshot.lanes import Kind, Lane
from tracediff.snapshot.places import place_text, stack_ops
from tracediff.snapshot.records import Amount, Count, Microseconds, Model

OTHER_SHAPES = "(other shapes)"
OTHER_KERNELS = "(other kernels)"
OTHER_MODULES = "(other modules)"
COLLECTIONS = "collections"  # of Python's garbage. No counter: they come by chance
CALLS = "calls"  # of the ops that the counter `ops` leaves out, such as wrappers and views
TAPED = "taped"  # the ops that autograd recorded, in a trace with no backward pass


class Kernel(Model):
    """A kernel, and the op that owns it."""

    kernel: str
    category: str
    role: Role = "kernel"
    part: Part | None = Field(default=None, description="Of its transformer layer. Null outside the layers.")
    part_role: PartRole | None = Field(default=None, description="What it does in that part.")
    overlap_us: Microseconds = Field(
        default=0, description="In a part: what to take off its time for the kernels that ran beside it."
    )
    op: str = ""
    inputs: str = Field(default="", description="The op's tensors, such as `bf16[8,32] bf16[32,4]`.")
    stack: str = Field(
        default="", description="All ops around the launch, outermost first, if there are several."
    )
    formula: str = ""
    dtype: str = Field(default="", description="What the maths runs in.")
    source: str = Field(
        default="", description="The innermost frame of the user's code. Never part of a key."
    )
    flops: Count | None = Field(
        default=None, description="Of the op; all on its main kernel, 0 on the others."
    )
    size_bytes: Count | None = None
    bus_bytes: Count | None = None

    @property
    def ops(self) -> tuple[str, ...]:
        return stack_ops(self.stack, self.op)


class Row(Kernel):
    """All runs of one kernel in one place. FLOPs and bytes are sums."""

    bound: Bound = Field(default="unknown", description="Only where the profiler measured it.")
    count: Count
    op_calls: Count = Field(default=0, description="Calls of the op whose main kernel this was.")
    total_us: Microseconds
    samples_us: list[Microseconds] = Field(
        default=[], description="Time in each of the table's sampled steps."
    )
    hidden_us: list[Microseconds] = Field(
        default=[], description="The part of each sample in which a compute kernel ran beside it, if any did."
    )

    overlap_samples_us: list[Microseconds] = Field(
        default=[], description="`overlap_us` in each sample, if there is any."
    )

    @property
    def net_us(self) -> float:
        return max(self.total_us - self.overlap_us, 0)

    @property
    def net_samples_us(self) -> list[float]:
        if not self.overlap_samples_us:
            return self.samples_us
        return [max(a - b, 0) for a, b in zip(self.samples_us, self.overlap_samples_us, strict=True)]

    def as_one_step(self, steps: int) -> "Row":
        """With its mean over `steps` as its only sample."""
        samples = {
            "samples_us": [self.total_us / steps],
            "overlap_samples_us": [self.overlap_us / steps] if self.overlap_us else [],
            "hidden_us": [],
        }
        return self.model_copy(update=samples)

    def key(self) -> tuple[str | bool, ...]:
        return (
            *(self.op, self.inputs, self.stack, self.kernel, self.category, self.role, self.bound),
            *(self.formula, self.dtype, self.flops is None, self.size_bytes is None),
            *(self.part or "", self.part_role or ""),
        )


class HostRow(Model):
    """Idle microseconds of one reason, or the calls of one counter, at one place in the user's code.

    In a file, a row that is the same in every step has only its `total`, and `first` and `steps` are left
    out where the samples give them.
    """

    name: str = Field(description="The reason, or the counter.")
    path: str = ""
    op: str = ""
    source: str = ""
    after: str = Field(default="", description="The place of the sync that last drained the device's queue.")
    total: Amount
    first: Amount = Field(default=0, description="The part in each lane's first step of the kind.")
    steps: Count = Field(default=0, description="In how many steps it came.")
    samples: list[Amount] = Field(default=[], description="In each of the table's sampled steps.")

    @property
    def place(self) -> str:
        return place_text(self.path, self.op, self.source)

    def key(self) -> tuple[str, ...]:
        return self.name, self.path, self.op, self.source, self.after


class CountRow(HostRow):
    """One counter at one place."""

    stack: str = Field(
        default="", description="All ops around it, if there are several. A file then omits `op`, its last."
    )
    kernel: str = ""
    also: dict[str, Amount] = Field(
        default={},
        description="In a file: the totals of other counters here that are the same in every step.",
    )

    @property
    def ops(self) -> tuple[str, ...]:
        return stack_ops(self.stack, self.op)

    def key(self) -> tuple[str, ...]:
        return self.name, self.path, self.op, self.source, self.stack, self.kernel


class Node(Model):
    """The calls of one module path, and the kernels that they launched themselves."""

    path: str
    variants: str = Field(
        default="", description="The variant id of each module on the path, joined with `/`."
    )
    direction: Direction = "forward"
    inferred: bool = False
    calls: Count
    min_us: Microseconds = Field(description="Of a call, children included.")
    max_us: Microseconds
    squares_ns2: Count = Field(
        description="The sum of the calls' squared times, from which the spread comes."
    )
    rows: list[Row] = []

    @property
    def type(self) -> str:
        return type_of(self.path)

    @property
    def variant(self) -> str:
        return self.variants.rpartition("/")[2]

    def key(self) -> tuple[list[str], str, str]:
        return self.path.split("/"), self.variants, self.direction


class Item(Kernel):
    """One kernel of one call."""

    module: str = Field(default="", description="Its path below the block.")
    stream: Count = Field(default=0, description="Counted from 0 within the call.")
    start_us: Microseconds
    duration_us: Microseconds
    gap_reason: Reason | None = Field(default=None, description="Why the device idled just before it.")
    runs: Count = Field(default=1, description="Late in a very long call, a kernel's runs are summed.")

    @property
    def net_us(self) -> float:
        return max(self.duration_us - self.overlap_us, 0)


class Sequence(Model):
    """The kernels of a block's median call of one variant."""

    variant: str = ""
    index: Count
    rank: Count = 0
    busy_us: Microseconds
    wall_us: Microseconds
    cut: Count = Field(default=0, description="Kernels that an older snapshot left off a long call.")
    asked: bool = Field(default=False, description="It is the call at an index that was asked for.")
    kernels: list[Item]

    def key(self) -> tuple[int, str]:
        return self.index if self.asked else -1, self.variant

    @property
    def is_in_order(self) -> bool:
        """Whether it has each run of each kernel."""
        return not self.cut and all(item.runs == 1 for item in self.kernels)


class Block(Model):
    """A module that repeats, such as a decoder layer."""

    path: str
    direction: Direction = "forward"
    index_variants: list[str] = Field(description="The variant at each layer index.")
    index_calls: list[Count]
    index_us: list[Microseconds] = Field(description="Summed over those calls.")
    sequences: list[Sequence] = []


class Detail(NamedTuple):
    """Which calls to record kernel by kernel, beside the median calls of the main blocks."""

    types: tuple[str, ...] = ()
    instance: int | tuple[int, ...] | None = None  # layer indexes

    @classmethod
    def of(cls, modules: str | Iterable[str], instance: int | Iterable[int] | None) -> "Detail":
        types = (modules,) if isinstance(modules, str) else tuple(dict.fromkeys(modules))
        return cls(types, instance if instance is None or isinstance(instance, int) else tuple(instance))

    @property
    def indexes(self) -> tuple[int, ...]:
        if self.instance is None:
            return ()
        return (self.instance,) if isinstance(self.instance, int) else tuple(sorted(set(self.instance)))


class Table(Kind):
    """Where the time of one kind of step went, over all runs and the ranks of one stage."""

    stage: str = ""
    steps: Count = Field(description="Counted over runs and ranks.")
    coarse: bool = Field(default=False, description="It keeps no shapes or blocks, and few sampled steps.")
    sampled: list[tuple[Count, Count, Count, Count]] = Field(
        default=[], description="The run, rank, device and position in its series of each sampled step."
    )
    attended: tuple[Count, Count] | None = Field(
        default=None,
        description="Over its steps, if their marks say: the keys read, and twice the query-key pairs.",
    )
    nodes: list[Node]
    blocks: list[Block] = []
    idle: list[HostRow] = []
    held: list[HostRow] = Field(
        default=[], description="The host's long stretches between two launches, in the sampled steps."
    )
    counts: list[CountRow] = []

    def rearrange_samples(self, slots: list[int]) -> None:
        """Give every row the samples in `slots`, and a zero for -1. The caller sets `sampled`."""

        def rearranged(samples: list[float]) -> list[float]:
            return list(map([*samples, 0.0].__getitem__, slots))

        def if_any(samples: list[float]) -> list[float]:
            kept = rearranged(samples) if samples else []
            return kept if any(kept) else []

        for _, row in self.rows():
            row.samples_us = rearranged(row.samples_us)
            row.hidden_us = if_any(row.hidden_us)
            row.overlap_samples_us = if_any(row.overlap_samples_us)
        for host_row in (*self.idle, *self.held, *self.counts):
            host_row.samples = rearranged(host_row.samples)

    def rows(self) -> Iterator[tuple[Node, Row]]:
        return ((node, row) for node in self.nodes for row in node.rows)

    def slots_of(self, lane: Lane) -> list[int]:
        """Where the lane's steps are among the sampled ones, in the order of their choice."""
        return [slot for slot, step in enumerate(self.sampled) if step[:3] == lane.key()]

    def total_us(self) -> float:
        return round(sum(row.total_us for _, row in self.rows()), 3)
