"""Picks the modules that repeat, and records their time by layer index and one call's kernels."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tracediff.attribute.idle import Idle
from tracediff.attribute.timeline import union_ns
from tracediff.base.module_paths import parent_of, type_of
from tracediff.base.terms import DIRECTIONS, is_made_up
from tracediff.snapshot.build_rows import Placed, us
from tracediff.snapshot.tables import OTHER_SHAPES, Block, Detail, Item, Sequence
from tracediff.trace.arrays import group, members, nearest, sums
from tracediff.trace.columns import Interner, Ints

MAX_BLOCKS = 6  # a table
MIN_SHARE = 0.02  # of a table's time
THIN_WRAPPER = 0.95  # a module whose one child holds this much of its time only wraps it
MAX_INDEXES = 1024
MAX_VARIANTS = 6
MAX_KERNELS_KEPT = 600  # with this many stored, no further block is; the largest tables come first
# Kernels of one block that are stored run by run, at about 250 bytes each. Later runs are summed by kernel.
MAX_RUNS, MAX_RUNS_ASKED_FOR = 1200, 4500


class _Path(NamedTuple):
    time_ns: int
    repeats: int
    kernels_a_call: float


def build_blocks(placed: Placed, idle: Idle | None, detail: Detail) -> None:
    calls, ids = placed.instances, Interner()
    path = np.array([ids[text] for text in placed.paths], dtype=np.int64)[placed.chain[calls.call]]
    paths, index = list(ids), _layer_indexes(placed, path)
    detailed = [bool(table.sampled) and not table.coarse for table in placed.tables]
    by_table = [rows for number, rows in members(calls.table) if detailed[number]]
    kept = 0
    for rows in sorted(by_table, key=lambda own: -int(calls.time_ns[own].sum())):
        table = placed.tables[calls.table[rows[0]]]
        by_path = {paths[number]: rows[own] for number, own in members(path[rows])}
        stats = {
            text: _Path(
                int(calls.time_ns[own].sum()), int(index[own].max()) + 1, float(calls.events[own].mean())
            )
            for text, own in by_path.items()
        }
        asked = [text for text in sorted(stats) if type_of(text) in detail.types]
        for text in dict.fromkeys([*asked, *_main_blocks(stats)]):
            for direction, own in members(calls.direction[by_path[text]]):
                if DIRECTIONS[direction] != "recompute":  # it runs the layers in reverse, in pieces
                    block = _block(placed, by_path[text][own], index)
                    if text in asked or detail.indexes or kept < MAX_KERNELS_KEPT:
                        room = MAX_RUNS_ASKED_FOR if text in asked or detail.indexes else MAX_RUNS
                        chosen = _chosen_calls(placed, by_path[text][own], index, detail.indexes)
                        block.sequences = _sequences(placed, idle, chosen, room, asked=bool(detail.indexes))
                        kept += sum(len(sequence.kernels) for sequence in block.sequences)
                    table.blocks.append(block)
        table.blocks.sort(key=lambda block: (block.path, block.direction))


def _layer_indexes(placed: Placed, path: Ints) -> Ints:
    """Each call's place among the calls of its path in one pass of the model."""
    calls, parent = placed.instances, placed.work.calls.parent
    root = nearest(parent, parent < 0)[calls.call]
    inferred = np.array([kind.inferred for kind in placed.kinds], dtype=bool)[placed.chain[calls.call]]
    scope = np.where(inferred, parent[calls.call], np.where(root == calls.call, -1, root))
    number, first = group(calls.step, scope, path, calls.direction)
    order = np.lexsort((calls.call, number))
    index = np.empty(len(order), dtype=np.int64)
    index[order] = (
        np.arange(len(order)) - np.searchsorted(number[order], np.arange(len(first)))[number[order]]
    )
    return index


def _main_blocks(stats: dict[str, _Path]) -> list[str]:
    """The outermost modules that repeat, looking through thin wrappers."""
    children: dict[str, list[str]] = defaultdict(list)
    for path in sorted(stats):
        children[parent_of(path)].append(path)
    total_ns = sum(stats[root].time_ns for root in children[""])
    found, waiting = [], list(children[""])
    while waiting:
        own = stats[path := waiting.pop()]
        if own.time_ns < MIN_SHARE * total_ns:
            continue
        wraps = any(
            stats[c].time_ns >= THIN_WRAPPER * own.time_ns and children.get(c) for c in children.get(path, ())
        )
        # A root that is called for each micro-batch repeats too, but its layers repeat more.
        deeper = "/" not in path and any(
            other.startswith(f"{path}/") and other in children and stats[other].repeats > own.repeats
            for other in stats
        )
        if own.repeats > 1 and own.kernels_a_call >= 2 and not (wraps or deeper or is_made_up(type_of(path))):
            found.append(path)
        else:
            waiting += children.get(path, ())
    return sorted(found, key=lambda path: (-stats[path].time_ns, path))[:MAX_BLOCKS]


def _block(placed: Placed, rows: Ints, index: Ints) -> Block:
    calls = placed.instances
    rows = rows[index[rows] < MAX_INDEXES]
    size = int(index[rows].max()) + 1
    variants: list[Counter[str]] = [Counter() for _ in range(size)]
    number, first = group(index[rows], placed.chain[calls.call[rows]])
    for row, count in zip(rows[first].tolist(), np.bincount(number).tolist(), strict=True):
        variants[index[row]][placed.kinds[placed.chain[calls.call[row]]].variant] += count
    return Block(
        path=placed.paths[placed.chain[calls.call[rows[0]]]],
        direction=DIRECTIONS[calls.direction[rows[0]]],
        index_variants=[max(sorted(seen), key=seen.__getitem__) for seen in variants],
        index_calls=np.bincount(index[rows]).tolist(),
        index_us=(sums(index[rows], calls.time_ns[rows], size) / 1000).tolist(),
    )


def _chosen_calls(placed: Placed, rows: Ints, index: Ints, wanted: tuple[int, ...]) -> dict[int, int]:
    """Those whose kernels are stored, each with its layer index."""
    among = [rows[index[rows] == at] for at in wanted] or [rows]
    return {call: int(index[call]) for own in among for call in _median_calls(placed, own, index)}


def _sequences(
    placed: Placed, idle: Idle | None, chosen: dict[int, int], room: int, *, asked: bool
) -> list[Sequence]:
    sequences = []
    for call, index in chosen.items():
        sequence = _sequence(placed, idle, call, index, room if asked else room // len(chosen))
        sequence.asked = asked
        sequences.append(sequence)
    return sorted(sequences, key=Sequence.key)


def _median_calls(placed: Placed, rows: Ints, index: Ints) -> list[int]:
    """One of each variant."""
    calls, ids = placed.instances, Interner()
    variant = np.array([ids[kind.variant] for kind in placed.kinds], dtype=np.int64)[
        placed.chain[calls.call[rows]]
    ]
    groups = sorted(
        (rows[own] for _, own in members(variant)), key=lambda own: -int(calls.time_ns[own].sum())
    )
    medians = []
    for own in groups[:MAX_VARIANTS]:
        own = own[calls.events[own] == np.bincount(calls.events[own]).argmax()]  # with the usual kernels
        median = own[np.lexsort((index[own], calls.step[own], calls.time_ns[own]))[(len(own) - 1) // 2]]
        medians.append(int(median))
    return medians


def _sequence(placed: Placed, idle: Idle | None, instance: int, index: int, room: int) -> Sequence:
    work, calls = placed.work, placed.instances
    call, chain = calls.call[instance], placed.chain[calls.call[instance]]
    events = np.flatnonzero(
        (work.step == calls.step[instance]) & (work.direction == calls.direction[instance])
    )
    above = work.call[events]
    while ((above >= 0) & (above != call)).any():
        above = np.where((above >= 0) & (above != call), work.calls.parent[above], above)
    events = events[above == call]
    start_ns, duration_ns = work.events.start_ns[events], work.events.duration_ns[events]
    gap_reasons = idle.main_reasons(int(calls.step[instance]), events) if idle else {}
    streams, items = Interner(), []
    late = events[room:]
    alike = group(placed.chain[work.call[late]], work.kernel[late], placed.jobs.of_event[late])[0]
    summed = sorted((late[own] for _, own in members(alike)), key=lambda runs: int(runs[0]))
    for runs in (*events[:room, None], *summed):
        event = int(runs[0])
        fields = placed.describe(event)
        if (work.site[runs] != work.site[event]).any():
            fields.update(inputs=fields["inputs"] and OTHER_SHAPES, formula="")
        else:
            leading = int(placed.priced.leads[runs].sum())
            for name in ("flops", "size_bytes"):
                amount = getattr(placed.cost(event), name, None)
                fields[name] = amount * leading if amount else None
        items.append(
            Item(
                **fields,
                runs=len(runs),
                module=placed.paths[placed.chain[work.call[event]]][len(placed.paths[chain]) + 1 :],
                stream=streams[int(work.events.stream[event])],
                start_us=us(work.events.start_ns[event] - start_ns[0]),
                duration_us=us(work.events.duration_ns[runs].sum()),
                overlap_us=us(placed.overlap_ns[runs].sum()),
                gap_reason=gap_reasons.get(event),
            )
        )
    return Sequence(
        variant=placed.kinds[chain].variant,
        index=index,
        rank=work.trace.rank or 0,
        busy_us=us(duration_ns.sum() if work.on_cpu else union_ns(start_ns, duration_ns)),
        wall_us=us(max((start_ns + duration_ns).max() - start_ns[0], duration_ns.sum() * work.on_cpu)),
        kernels=items,
    )
