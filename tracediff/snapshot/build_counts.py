"""Finds what each counter counts in one device's steps, and at which places."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from tracediff.attribute.calls import HostCalls, steps_at
from tracediff.attribute.host import Doing, doing_at
from tracediff.attribute.host_events import HostEvents
from tracediff.attribute.layers import HEAVY
from tracediff.attribute.memory import Memory, device_memory, host_memory
from tracediff.attribute.op_calls import OpCalls
from tracediff.attribute.replays import categories_of
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import name_mask
from tracediff.base.terms import COPIES, OPTIMIZER, OUTSIDE_MODULES, ROLES, Reason
from tracediff.kernels.formulas.call import bytes_of
from tracediff.snapshot import metrics
from tracediff.snapshot.build_rows import Placed
from tracediff.snapshot.metrics import Metric
from tracediff.snapshot.places import HELD_BEFORE, OTHER_PLACES, STACK_SEPARATOR
from tracediff.snapshot.tables import CALLS, COLLECTIONS, TAPED
from tracediff.trace.arrays import group, narrow, pick, sums
from tracediff.trace.columns import Interner, Ints, LaunchKind, Mask, RangeKind
from tracediff.trace.operands import Operands

_COMPILED_REGION = "Torch-Compiled Region"
_MAX_AMOUNT = 1 << 62  # in all steps; more comes from shapes that no device could hold


class Place(NamedTuple):
    path: str = ""
    source: str = ""
    op: str = ""
    stack: str = ""
    kernel: str = ""


class Counted(NamedTuple):
    """Amounts of one counter, each in a step (or -1) and at a place."""

    step: Ints
    place: Ints
    amount: Ints

    def in_steps(self) -> "Counted":
        inside = self.step >= 0
        return self if inside.all() else Counted(*(column[inside] for column in self))


def _stack_text(ops: tuple[str, ...]) -> str:
    return STACK_SEPARATOR.join(ops) if len(ops) > 1 else ""


def _copied_bytes(operands: Operands) -> int:
    dtype, shape = next(operands.tensors(), ("", (0,)))
    return min(max(bytes_of(prod(shape), dtype) or 0, 0), _MAX_AMOUNT)


def _lots(placed: Placed) -> tuple[Ints, Ints]:
    """As `group`. The events of one step that share a row and a line are counted together, as a lot."""
    lot, first = group(placed.work.step, placed.row, placed.work.source)
    return narrow(lot), first


def _once_each(step: Ints, place: Ints) -> Counted:
    return Counted(step, place, np.ones(len(step), dtype=np.int8))


class Counting:
    """`counted` has every counter that the trace can give, and `others` the rows that are of no counter."""

    def __init__(
        self, placed: Placed, events: HostEvents, calls: dict[Reason, HostCalls], doings: list[Doing]
    ) -> None:
        self._placed, self._work, self._events = placed, placed.work, events
        self._doings = doings
        self.places = Interner()  # of Place
        self._locations = Interner()  # of (path, source)
        self._lot, self._first_of_lot = _lots(placed)
        self._location_of_lot = self._event_locations(self._first_of_lot)
        self._ops = OpCalls(self._work)
        # A compiler traces ops on tensors that hold no data.
        self._compiling = Spans(events.doing("compile"))
        self._ops.step[
            self._compiling.enclosing(self._ops.ranges.thread, self._ops.ranges.start_ns) >= 0
        ] = -1
        self._has_shapes = any(site.operands.shapes for site in self._work.sites)
        self.counted = dict(self._on_cpu() if self._work.on_cpu else self._on_device(calls))
        self.others = {COLLECTIONS: self._of_calls(calls["gc"])}
        if self._work.linked.any():
            self.counted[metrics.COMPILES] = self._of_calls(calls["compile"])
        if len(self._ops.name):
            self.counted.update(self._of_all_ops())
            self.others[CALLS] = self._other_calls()
            self.others[TAPED] = self._taped_in_vain()
        self.counted.update(self._of_costs())
        self.counted.update(self._of_memory())

    def _on_device(self, calls: dict[Reason, HostCalls]) -> Iterator[tuple[Metric, Counted]]:
        work = self._work
        yield metrics.KERNELS, self._of_events(self._in_role("kernel"))
        if COPIES not in work.trace.unrecorded:
            copies, size = self._in_role("copy"), work.events.size_bytes
            yield metrics.COPIES, self._of_events(copies)
            if not copies.any():
                yield metrics.COPY_BYTES, self._of_events(copies)
            elif size is not None and (size[copies] >= 0).all() and _is_credible(size[copies]):
                yield metrics.COPY_BYTES, self._of_events(copies, size)
        if not work.linked.any():
            return
        first, kind = work.first_of_launch, pick(work.trace.launches.kind, work.events.launch)
        yield metrics.LAUNCHES, self._of_events(first & (kind == LaunchKind.KERNEL))
        yield metrics.GRAPH_LAUNCHES, self._of_launches(first & (kind == LaunchKind.GRAPH))
        yield metrics.SYNCS, self._of_calls(calls["sync"])
        yield metrics.ALLOCATOR_CALLS, self._of_calls(calls["allocator"])

    def _on_cpu(self) -> Iterator[tuple[Metric, Counted]]:
        ops, placed = self._ops, self._placed
        copies = self._of_ops(ops.copies)
        yield metrics.COPIES, copies
        if self._has_shapes:
            sizes = ops.of_operands(ops.copies & (ops.step >= 0), _copied_bytes)
            if _is_credible(sizes):
                yield metrics.COPY_BYTES, copies._replace(amount=sizes)
        # An optimizer's step numbers and a loader's indices stay on the host when the model is on a device.
        of_optimizer = np.array([path == OPTIMIZER for path in placed.paths], dtype=np.int8)
        reads = ops.reads & (pick(of_optimizer[placed.chain[self._work.call]], ops.event, 0) == 0)
        loading = Spans(self._events.doing("data_loading"))
        reads[reads] = loading.enclosing(ops.ranges.thread[reads], ops.ranges.start_ns[reads]) < 0
        yield metrics.SYNCS, self._of_ops(reads)

    def _of_all_ops(self) -> Iterator[tuple[Metric, Counted]]:
        yield metrics.OPS, self._of_ops(self._ops.working)
        if self._has_shapes:
            yield metrics.CASTS, self._of_ops(self._ops.casts)
        trace = self._work.trace
        ranges = trace.ranges.take(np.isin(trace.ranges.kind, (RangeKind.OP, RangeKind.ANNOTATION)))
        ranges = ranges.take(name_mask(trace.names, ranges.name, lambda name: _COMPILED_REGION in name))
        place = self._at(self._host_locations(ranges.thread, ranges.start_ns), Place(op=_COMPILED_REGION))
        yield metrics.COMPILED_REGIONS, _once_each(steps_at(self._work, ranges.start_ns), place)

    def _other_calls(self) -> Counted:
        """The calls that `ops` leaves out. Views are so many that they keep no place."""
        ops = self._ops
        placed = ops.is_operator & ~ops.is_view & ~ops.working
        is_node = name_mask(ops.names, ops.name, lambda name: name.startswith("autograd::"))
        unplaced = ~placed & ~ops.working & ~is_node
        names = np.array([self.places[Place(OTHER_PLACES, op=name)] for name in ops.names], dtype=np.int64)
        parts = self._of_ops(placed), _once_each(ops.step[unplaced], names[ops.name[unplaced]])
        return Counted(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _taped_in_vain(self) -> Counted:
        ops = self._ops
        runs_backward = name_mask(ops.names, ops.name, lambda name: name.startswith("autograd::engine")).any()
        step = ops.step[ops.taped & ~runs_backward]
        return _once_each(step, np.full(len(step), self.places[Place(OTHER_PLACES)]))

    def _of_costs(self) -> Iterator[tuple[Metric, Counted]]:
        work, priced = self._work, self._placed.priced
        communicates = self._placed.held_by(metrics.COMMUNICATION)
        leads = priced.leads
        if work.on_cpu:
            leads = leads & (self._compiling.enclosing(work.thread, work.launch_ns) < 0)

        def amounts(name: str, chosen: Mask | bool = True) -> Ints:
            by_cost = [min(getattr(cost, name, None) or 0, _MAX_AMOUNT) for cost in priced.implied]
            amount: Ints = np.array(by_cost, dtype=np.int64).take(priced.cost)
            amount *= leads & chosen
            return amount

        def of_calls(metric: Metric, amount: Ints) -> Iterator[tuple[Metric, Counted]]:
            if _is_credible(amount):
                yield metric, self._of_events(amount > 0, amount, by_kernel=False)

        if any(site.operands.is_product for site in work.sites):  # no other op has shapes
            unpriced = np.array([not (cost and cost.flops) for cost in priced.implied])[priced.cost]
            if set(categories_of(work, np.flatnonzero(unpriced))).isdisjoint(HEAVY):
                yield from of_calls(metrics.FLOPS, amounts("flops"))
        elif self._has_shapes:
            yield from of_calls(metrics.FLOPS, amounts("flops"))
            yield from of_calls(metrics.BYTES, amounts("size_bytes", ~communicates))
        if "communication" not in work.trace.unrecorded:
            # On a CPU the op only hands the collective to the library's thread.
            collectives = self._in_role("collective") if work.on_cpu else communicates
            yield metrics.COLLECTIVES, self._of_events(collectives)
            size_bytes = amounts("size_bytes", communicates)
            if size_bytes.any() or not collectives.any():
                yield from of_calls(metrics.COLLECTIVE_BYTES, size_bytes)

    def _of_memory(self) -> Iterator[tuple[Metric, Counted]]:
        work = self._work
        memory = device_memory(work)
        if memory:
            yield metrics.PEAK_MEMORY, self._of_holders(memory)
            if memory.reserved is not None:
                steps = np.arange(len(work.steps))
                nowhere = np.full(len(steps), self.places[Place()])
                yield metrics.RESERVED_MEMORY, Counted(steps, nowhere, memory.reserved)
        memory = None if work.on_cpu else host_memory(work)
        if memory:
            yield metrics.HOST_MEMORY, self._of_holders(memory)

    def _of_holders(self, memory: Memory) -> Counted:
        """An allocation belongs to the op that asked for it, and not to the `empty` that it called."""
        rows = memory.held()
        thread, time_ns = memory.events.thread[rows], memory.events.time_ns[rows]
        op = self._ops.asking(self._work.ops.enclosing(thread, time_ns))
        holder = np.empty(len(rows), dtype=np.int64)
        holder[op >= 0] = self._op_places(op[op >= 0])
        holder[op < 0] = self._at(self._host_locations(thread[op < 0], time_ns[op < 0]), Place())
        others = self.places[Place(HELD_BEFORE if memory.has_addresses else OTHER_PLACES)]
        return Counted(*memory.holdings(rows, holder, others))

    def _in_role(self, role: str) -> Mask:
        return np.asarray(self._work.events.role == ROLES.index(role))

    def _event_locations(self, rows: Ints) -> Ints:
        work, placed = self._work, self._placed
        chain, source, sources = placed.chain[work.call[rows]], work.source[rows], [*work.sources, ""]
        paths = ["" if path == OUTSIDE_MODULES else path for path in placed.paths]
        number, first = group(chain, source)
        pairs = zip(chain[first].tolist(), source[first].tolist(), strict=True)
        locations = [self._locations[paths[path], sources[line]] for path, line in pairs]
        return np.array(locations, dtype=np.int32)[number]

    def _host_locations(self, thread: Ints, time_ns: Ints) -> Ints:
        doings = Interner()
        doing = doing_at(self._events, thread, time_ns, doings)
        return np.array([self._locations[each.path, each.source] for each in doings], dtype=np.int64)[doing]

    def _at(self, location: Ints, what: Place) -> Ints:
        return self._placed_at(location, np.zeros(len(location), dtype=np.int64), [what])

    def _placed_at(self, location: Ints, what: Ints, whats: list[Place]) -> Ints:
        """The number of each place, from its location and an index into `whats`, which have the rest."""
        locations = list(self._locations)
        number, first = group(location, what)
        pairs = zip(location[first].tolist(), what[first].tolist(), strict=True)
        places = [self.places[Place(*locations[where], *whats[each][2:])] for where, each in pairs]
        return np.array(places, dtype=np.int32)[number]

    def _of_events(self, chosen: Mask, amount: Ints | None = None, *, by_kernel: bool = True) -> Counted:
        """Without an amount for each event, each counts as one."""
        work, sites = self._work, list(self._work.sites)
        lot, size = self._lot[chosen], len(self._first_of_lot)
        counts = np.bincount(lot, minlength=size)
        totals = counts if amount is None else sums(lot, amount[chosen], size)
        lots = np.flatnonzero(counts)
        rows = self._first_of_lot[lots]
        site = work.site[rows]
        # Without an op, only its kernel can name a place.
        kernel = np.where(by_kernel | (site < 0), work.kernel[rows], -1)
        number, first = group(site, kernel)
        number, whats = narrow(number), []
        for own_site, own_kernel in zip(site[first].tolist(), kernel[first].tolist(), strict=True):
            what = Place(kernel=work.kernels[own_kernel] if own_kernel >= 0 else "")
            if own_site >= 0:
                op, stack = sites[own_site].op, sites[own_site].stack
                # Which nested op launched the longest kernel depends on time, so the stack ends at the owner.
                around = stack[: len(stack) - stack[::-1].index(op)] if op in stack else ()
                what = what._replace(op=op, stack=_stack_text(around))
            whats.append(what)
        place = self._placed_at(self._location_of_lot[lots], number, whats)
        return Counted(work.step[rows], place, totals[lots])

    def _of_launches(self, chosen: Mask) -> Counted:
        """At the host's place, since a graph's kernels have places of their own."""
        work = self._work
        location = self._host_locations(work.thread[chosen], work.launch_ns[chosen])
        return _once_each(work.step[chosen], self._at(location, Place()))

    def _of_ops(self, chosen: Mask) -> Counted:
        rows = np.flatnonzero(chosen & (self._ops.step >= 0))
        return _once_each(self._ops.step[rows], self._op_places(rows))

    def _op_places(self, rows: Ints) -> Ints:
        ops = self._ops
        location = pick(self._location_of_lot, pick(self._lot, ops.event[rows]))
        on_host = rows[location < 0]
        location[location < 0] = self._host_locations(
            ops.ranges.thread[on_host], ops.ranges.start_ns[on_host]
        )
        stack, stacks = ops.stacks(rows)
        whats = [Place(op=names[-1], stack=_stack_text(names)) for names in stacks]
        return self._placed_at(location, stack, whats)

    def _of_calls(self, calls: HostCalls) -> Counted:
        places = [self.places[Place(each.path, each.source, each.op)] for each in self._doings]
        return _once_each(calls.step, np.array(places, dtype=np.int64)[calls.doing])


def _is_credible(amount: Ints) -> bool:
    return bool(amount.sum(dtype=np.float64) < _MAX_AMOUNT)
