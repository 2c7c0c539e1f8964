"""Groups attributed events into the nodes and rows of a snapshot's tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from tracediff.attribute.batches import batches_of
from tracediff.attribute.costs import price
from tracediff.attribute.overlap import overlaps_ns
from tracediff.attribute.parts import Jobs
from tracediff.attribute.replays import BUILTIN_RULES
from tracediff.attribute.work import Site, Work
from tracediff.base.terms import BOUNDS, DIRECTIONS, OVERRUN, ROLES
from tracediff.kernels.cost import Cost
from tracediff.kernels.names import base_name
from tracediff.snapshot.metrics import Metric
from tracediff.snapshot.places import STACK_SEPARATOR
from tracediff.snapshot.sampling import MAX_SAMPLES
from tracediff.snapshot.tables import OTHER_SHAPES, Node, Row, Table
from tracediff.trace.arrays import (
    chains,
    constant,
    depths,
    group,
    highest,
    lowest,
    members,
    narrow,
    pick,
    sums,
    with_ancestors,
)
from tracediff.trace.columns import Columns, Interner, Ints, Mask, joined

_AMOUNTS = ("flops", "size_bytes", "bus_bytes")


def us(nanoseconds: SupportsInt) -> float:
    return int(nanoseconds) / 1000


@dataclass
class Instances(Columns):
    """A module call's share of one step in one direction, children included."""

    call: Ints
    direction: Ints
    step: Ints
    table: Ints
    time_ns: Ints
    events: Ints


class StepSlots(NamedTuple):
    """For each step."""

    table: Ints
    slot: Ints  # its place among its table's samples, or -1
    is_first: Mask  # of its kind


class Placed:
    """Attributed events, each with its table."""

    def __init__(self, work: Work, tables: list[Table], slots: StepSlots) -> None:
        self.work, self.tables, self.slots, self.batches = work, tables, slots, batches_of(work)
        self.table = np.where(work.step >= 0, pick(narrow(slots.table), work.step), work.aside)
        self.sampled = np.flatnonzero(pick(slots.slot.astype(np.int8), work.step) >= 0)  # events
        calls, kinds = work.calls, list(work.calls.kinds)
        chain, table_of_chains = chains(calls.parent, calls.kind, with_ancestors(calls.parent, work.call))
        self.chain = narrow(chain)
        self.paths = ["/".join(kinds[kind].type for kind in chain) for chain in table_of_chains]
        self.variants = ["/".join(kinds[kind].variant for kind in chain) for chain in table_of_chains]
        self.kinds = [kinds[chain[-1]] for chain in table_of_chains]
        self.jobs = Jobs(work, self.chain, self.paths)
        self.overlap_ns = self._overlaps_in_layers()
        self.priced = price(work)
        self._sites, self._sources = list(work.sites), [*work.sources, ""]
        self._site_fields = [_site_fields(site) for site in self._sites] + [("", "", "")]
        self.row: Ints = np.empty(0, dtype=np.int64)
        self.rows: list[Row] = []

    def _overlaps_in_layers(self) -> Ints:
        in_layer = self.jobs.of_event >= 0
        if not in_layer.any():
            return constant(len(self.work), 0)
        overlap_ns = overlaps_ns(self.work, self.jobs.working, self.batches)
        overlap_ns *= in_layer
        return narrow(overlap_ns)

    def cost(self, event: int) -> Cost | None:
        # An op that lost a kernel would seem too fast.
        incomplete = self.tables[self.table[event]].phase == "(incomplete)"
        return None if incomplete else self.priced.costs[self.priced.cost[event]]

    def describe(self, event: int) -> dict[str, Any]:
        """The fields of `Kernel`, but for the amounts."""
        work, site, cost = self.work, self.work.site[event], self.cost(event)
        op, inputs, stack = self._site_fields[site]
        kernel, role = work.kernels[work.kernel[event]], ROLES[work.events.role[event]]
        ops, path = self._sites[site].stack if site >= 0 else (), self.paths[self.chain[work.call[event]]]
        job = self.jobs.of_event[event]
        part, part_role = self.jobs.table[job] if job >= 0 else (None, None)
        return {
            "kernel": kernel,
            "category": BUILTIN_RULES.category(kernel, ops, path, role),
            "role": role,
            "part": part,
            "part_role": part_role,
            "op": op,
            "inputs": inputs,
            "stack": stack,
            "formula": cost.formula if cost else "",
            "dtype": cost.dtype if cost and cost.flops is not None else "",
            "source": self._sources[work.source[event]],
        }

    def group_rows(self) -> Ints:
        """Set `row`, and return each row's first event. Rare and coarse tables leave shapes out."""
        work, ids = self.work, Interner()
        bound = constant(len(work), 0) if work.events.bound is None else work.events.bound
        place = (self.table, self.chain.take(work.call), work.direction)
        kernel = (work.kernel, work.events.role, bound)
        # Few events differ in any column, so the rest is worked out for one of each.
        alike, events = group(*place, work.site, *kernel, self.priced.cost, self.jobs.of_event)
        site, cost = work.site[events], self.priced.cost[events]
        coarse = np.array([table.rare or table.coarse for table in self.tables])[self.table[events]]
        exact = np.array([ids[fields] for fields in self._site_fields])[site]
        shapeless = np.array([ids[op, stack] for op, _, stack in self._site_fields])[site]
        known = [(c.dtype, c.flops is None, c.size_bytes is None) if c else None for c in self.priced.costs]
        priced = np.array([ids[key] for key in known], dtype=np.int64)[cost]
        formula = np.array([ids[c.formula if c else ""] for c in self.priced.costs], dtype=np.int64)[cost]
        row, first = group(
            *(column[events] for column in place),
            np.where(coarse, shapeless, exact),
            *(column[events] for column in kernel),
            *(priced, np.where(coarse, 0, formula), self.jobs.of_event[events]),
        )
        self.row = narrow(row).take(alike)
        return lowest(row, events, len(first))

    def held_by(self, metric: Metric) -> Mask:
        held = [metric.holds and metric.holds(row.category, row.role) for row in self.rows]
        return np.array(held, dtype=bool).take(self.row)

    def by_sample(self, time_ns: Ints) -> NDArray[np.float64]:
        """A time of each event, as microseconds by row and sampled step."""
        events, size = self.sampled, int(self.row.max(initial=-1)) + 1
        cell = self.row[events] * MAX_SAMPLES + self.slots.slot[self.work.step[events]]
        return sums(cell, time_ns[events], size * MAX_SAMPLES).reshape(size, MAX_SAMPLES) / 1000

    def set_hidden(self, hidden_ns: Ints) -> None:
        if hidden_ns.any():
            for row, hidden_us in zip(self.rows, self.by_sample(hidden_ns), strict=True):
                row.hidden_us = hidden_us[: len(row.samples_us)].tolist() if hidden_us.any() else []

    def collective_group(self, event: int) -> str:
        """Equal for collectives that are issued in the same order on each rank of one group."""
        site = self.work.site[event]
        collective = self._sites[site].operands.collective if site >= 0 else None
        name = base_name(self.work.kernels[self.work.kernel[event]])
        return f"{name} {collective.group}".strip() if collective else name

    @cached_property
    def instances(self) -> Instances:
        work, parent = self.work, self.work.calls.parent
        ones = constant(len(work), 1)
        own = _summed(
            Instances(work.call, work.direction, work.step, self.table, work.events.duration_ns, ones)
        )
        by_depth = dict(members(depths(parent)[own.call]))
        levels, below = [], own.take(np.empty(0, dtype=np.int64))
        for depth in range(max(by_depth, default=0), -1, -1):
            at_depth = own.take(by_depth.get(depth, below.call[:0]))
            below = _summed(joined(replace(below, call=parent[below.call]), at_depth))
            levels.append(below)
        return joined(*levels)


def _site_fields(site: Site) -> tuple[str, str, str]:
    return site.op, site.operands.text(), STACK_SEPARATOR.join(site.stack) if len(site.stack) > 1 else ""


def _summed(parts: Instances) -> Instances:
    number, first = group(parts.call, parts.direction, parts.step, parts.table)
    time_ns, events = sums(number, parts.time_ns, len(first)), sums(number, parts.events, len(first))
    return replace(parts.take(first), time_ns=time_ns, events=events)


def build_nodes(placed: Placed) -> None:
    """Fill in the tables' nodes and rows."""
    work, calls = placed.work, placed.instances
    number, first = group(calls.table, placed.chain[calls.call], calls.direction)
    size = len(first)
    # Sorted, so that the float sum does not depend on how the file numbered its threads.
    order = np.argsort(calls.time_ns, kind="stable")
    squares = np.bincount(number[order], calls.time_ns[order].astype(np.float64) ** 2, size)
    keys = zip(
        *(c[first].tolist() for c in (calls.table, placed.chain[calls.call], calls.direction)), strict=True
    )
    stats = (
        np.bincount(number, minlength=size),
        lowest(number, calls.time_ns, size),
        highest(number, calls.time_ns, size),
    )
    nodes = {}
    for (table, chain, direction), count, low, high, square in zip(keys, *stats, squares, strict=True):
        variants = placed.variants[chain]
        nodes[table, chain, direction] = node = Node(
            path=placed.paths[chain],
            variants=variants if variants.strip("/") else "",
            direction=DIRECTIONS[direction],
            inferred=placed.kinds[chain].inferred,
            calls=int(count),
            min_us=us(low),
            max_us=us(high),
            squares_ns2=int(square),
        )
        placed.tables[table].nodes.append(node)
    events = placed.group_rows()
    for event, row in zip(events.tolist(), _rows(placed, events), strict=True):
        nodes[placed.table[event], placed.chain[work.call[event]], work.direction[event]].rows.append(row)
        placed.rows.append(row)
    if work.overrun_ns.any():
        placed.tables[0].nodes.append(_overrun_node(placed))


def _rows(placed: Placed, first: Ints) -> list[Row]:
    work, row, size, leads = placed.work, placed.row, len(first), placed.priced.leads
    each = constant(len(work), 1) if work.events.count is None else work.events.count
    counts, total_ns = sums(row, each, size), sums(row, work.events.duration_ns, size)
    op_calls = sums(row, each * leads, size)
    priced = np.array([cost is not None for cost in placed.priced.costs], dtype=bool)
    leading = np.flatnonzero(leads & priced.take(placed.priced.cost))
    amounts = {}
    for name in _AMOUNTS:
        by_cost = np.array([getattr(cost, name, None) or 0 for cost in placed.priced.costs], dtype=np.float64)
        amounts[name] = np.bincount(row[leading], by_cost[placed.priced.cost[leading]] * each[leading], size)
    samples_us = placed.by_sample(work.events.duration_ns)
    overlap_ns, overlap_samples_us = sums(row, placed.overlap_ns, size), placed.by_sample(placed.overlap_ns)
    rows = []
    for number, event in enumerate(first.tolist()):
        table, fields, cost = placed.tables[placed.table[event]], placed.describe(event), placed.cost(event)
        if (table.rare or table.coarse) and fields["inputs"]:
            fields.update(inputs=OTHER_SHAPES, formula="")
        fields.update({n: int(amounts[n][number]) for n in _AMOUNTS if getattr(cost, n, None) is not None})
        if overlap_samples_us[number].any():
            fields["overlap_samples_us"] = overlap_samples_us[number, : len(table.sampled)].tolist()
        rows.append(
            Row(
                **fields,
                overlap_us=us(overlap_ns[number]),
                bound=BOUNDS[0 if work.events.bound is None else max(int(work.events.bound[event]), 0)],
                count=int(counts[number]),
                op_calls=int(op_calls[number]) if fields["op"] else 0,
                total_us=us(total_ns[number]),
                samples_us=samples_us[number, : len(table.sampled)].tolist(),
            )
        )
    return rows


def _overrun_node(placed: Placed) -> Node:
    overrun_ns = placed.work.overrun_ns
    rows = []
    for event in np.flatnonzero(overrun_ns).tolist():
        fields = placed.describe(event)
        rows.append(
            Row(kernel=fields["kernel"], category=fields["category"], count=0, total_us=us(overrun_ns[event]))
        )
    total_ns = int(overrun_ns.sum())
    return Node(
        path=OVERRUN, calls=1, min_us=us(total_ns), max_us=us(total_ns), squares_ns2=total_ns**2, rows=rows
    )
