"""Sums the steps' idle time, the host's holds and the counters into the rows of their tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracediff.attribute.host import Doing, Spent
from tracediff.attribute.idle import Idle, IdleTime
from tracediff.base.terms import is_made_up
from tracediff.snapshot.build_counts import Counted, Place
from tracediff.snapshot.build_rows import Placed
from tracediff.snapshot.places import place_text
from tracediff.snapshot.sampling import MAX_SAMPLES
from tracediff.snapshot.tables import CountRow, HostRow
from tracediff.trace.arrays import group, pick, sums
from tracediff.trace.columns import Ints


def _in_steps(step: Ints, amount: Ints, *keys: Ints) -> list[Ints]:
    """The same columns, with one row for each key in each step. That leaves few rows for the rest."""
    number, first = group(step, *keys)
    return [step[first], sums(number, amount, len(first)), *(key[first] for key in keys)]


class _Total(NamedTuple):
    """Of one key in one table."""

    table: int
    key: list[int]
    figures: dict[str, object]


def add_idle_rows(placed: Placed, idle: Idle) -> None:
    work, doings = placed.work, idle.doings
    # Backward ops and queued kernels run outside every module, so they take that of the awaited kernel.
    queued = np.array([not each.path and each.reason in ("device_gap", "unknown") for each in doings])
    in_op = np.array([not each.path and bool(each.op) for each in doings])

    def summed(part: IdleTime) -> list[Ints]:
        backward = pick(work.direction, part.event, 0) > 0
        borrows = queued.take(part.doing) | (in_op.take(part.doing) & backward)
        chain = np.where(borrows, pick(placed.chain, pick(work.call, part.event)), -1)
        return _in_steps(part.step, part.duration_ns, part.doing, part.after, chain)

    columns = map(np.concatenate, zip(*map(summed, idle.parts), strict=True))
    for table, (number, after, chain), figures in _totals(placed, 1000, *columns):
        doing = doings[number]
        path = placed.paths[chain] if chain >= 0 else doing.path
        place = {"path": "" if is_made_up(path) else path, "op": doing.op, "source": doing.source}
        sync = place_text(*doings[after][1:]) if after >= 0 else ""
        row = HostRow.model_validate({"name": doing.reason, "after": sync, **place, **figures})
        placed.tables[table].idle.append(row)


def add_held_rows(placed: Placed, held: Spent, doings: list[Doing]) -> None:
    for table, (number,), figures in _totals(placed, 1000, held.step, held.duration_ns, held.doing):
        reason, path, op, source = doings[number]
        row = HostRow.model_validate({"name": reason, "path": path, "op": op, "source": source, **figures})
        placed.tables[table].held.append(row)


def add_counted_rows(placed: Placed, name: str, counted: Counted, places: list[Place]) -> None:
    for table, (place,), figures in _totals(placed, 1, counted.step, counted.amount, counted.place):
        if not placed.tables[table].rare:  # such steps are never compared
            row = CountRow.model_validate({"name": name, **places[place]._asdict(), **figures})
            placed.tables[table].counts.append(row)


def _totals(placed: Placed, unit: int, step: Ints, amount: Ints, *keys: Ints) -> Iterator[_Total]:
    """For each key in each table of whole steps."""
    step, amount, *columns = _in_steps(step, amount, *keys)
    table, slot, is_first = placed.slots.table[step], placed.slots.slot[step], placed.slots.is_first[step]
    number, first = group(table, *columns)
    size, sampled = len(first), slot >= 0
    totals, firsts = sums(number, amount, size), sums(number[is_first], amount[is_first], size)
    steps = np.bincount(number, minlength=size)
    samples = sums(number[sampled] * MAX_SAMPLES + slot[sampled], amount[sampled], size * MAX_SAMPLES)
    samples_by_key = samples.reshape(size, MAX_SAMPLES) / unit
    for at, (owner, *key) in enumerate(zip(*(c[first].tolist() for c in (table, *columns)), strict=True)):
        if placed.tables[owner].phase != "(incomplete)":
            figures = {"total": totals[at] / unit, "first": firsts[at] / unit, "steps": int(steps[at])}
            own_samples = samples_by_key[at, : len(placed.tables[owner].sampled)].tolist()
            yield _Total(owner, key, {**figures, "samples": own_samples})
