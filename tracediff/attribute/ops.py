"""Gives each device event its owning op and its source line."""

import numpy as np

from tracediff.attribute.spans import Spans
from tracediff.attribute.work import Site, Work, check_depth, name_mask, ranges_of, renamed
from tracediff.kernels.cost import is_matrix_op, op_cost
from tracediff.kernels.names import op_name
from tracediff.trace.arrays import (
    chains,
    constant,
    depths,
    distinct,
    group,
    nearest,
    no_rows,
    pick,
    with_ancestors,
)
from tracediff.trace.columns import Ints, Mask, RangeKind
from tracediff.trace.frames import is_user_frame, source_line
from tracediff.trace.operands import Operands


def assign_ops(work: Work, ops: Spans, innermost: Ints) -> None:
    """The owner is the innermost op with FLOPs, so that its helper kernels count as its time.

    An op that contains another such op gives way to it, so FLOPs count once. Other kernels belong
    to their innermost op.
    """
    work.ops, work.innermost_op = ops, innermost
    name, names = renamed(work.trace.names, ops.ranges.name, op_name)
    launching = with_ancestors(ops.parent, innermost)
    check_depth(depths(ops.parent, np.flatnonzero(launching)), "ops")
    has_flops = _with_flops(work, ops, name, names, launching, innermost)
    superseded = with_ancestors(ops.parent, ops.parent[has_flops])
    rows = np.flatnonzero(innermost >= 0)
    launcher = innermost[rows]
    own = nearest(ops.parent, has_flops & ~superseded)[launcher]
    own = np.where(own >= 0, own, launcher)

    stack, stacks = chains(ops.parent, name, launching)
    columns = (name[own], ops.ranges.operands[own], stack[launcher], superseded[own].astype(np.int8))
    number, first = group(*columns)
    sites = [
        work.sites[
            Site(names[op], _operands(work, operands), tuple(names[n] for n in stacks[chain]), not gave_way)
        ]
        for op, operands, chain, gave_way in zip(*(column[first].tolist() for column in columns), strict=True)
    ]
    work.give_ops(rows, np.array(sites, dtype=np.int64)[number], own)
    if work.events.op is not None:
        _assign_own_ops(work, work.events.op, len(ops))


def _operands(work: Work, number: int) -> Operands:
    return work.trace.operands[number] if number >= 0 else Operands()


def _with_flops(
    work: Work, ops: Spans, name: Ints, names: list[str], launching: Mask, innermost: Ints
) -> Mask:
    candidates = launching & name_mask(names, name, is_matrix_op)
    lengths_of_event, lengths = work.lengths()
    lengths_of_op = np.full(len(ops) + 1, -1)
    if lengths:
        lengths_of_op[pick(nearest(ops.parent, candidates), innermost)] = lengths_of_event
    rows = np.flatnonzero(candidates)
    columns = (name[rows], ops.ranges.operands[rows], lengths_of_op[rows])
    number, first = group(*columns)
    known: set[tuple[int, int]] = set()
    for op, operands, length in zip(*(column[first].tolist() for column in columns), strict=True):
        if (op, operands) not in known:
            cost = op_cost(names[op], _operands(work, operands), (), lengths[length] if length >= 0 else None)
            if cost and cost.flops is not None:
                known.add((op, operands))
    pairs = zip(columns[0][first].tolist(), columns[1][first].tolist(), strict=True)
    candidates[rows] = np.array([pair in known for pair in pairs], dtype=bool)[number]
    return candidates


def _assign_own_ops(work: Work, op: Ints, first_call: int) -> None:
    """Some formats give each device event an op of its own. With shapes, it beats the host's."""
    operands = np.full(len(op), -1) if work.events.operands is None else work.events.operands
    rows = np.flatnonzero((op >= 0) & ((work.site < 0) | (operands >= 0)))
    columns = (op[rows], operands[rows], work.site[rows])
    number, first = group(*columns)
    hosts, sites = list(work.sites), []
    for raw, inputs, host in zip(*(column[first].tolist() for column in columns), strict=True):
        name = op_name(work.trace.names[raw])
        sites.append(
            work.sites[Site(name, _operands(work, inputs), (*(hosts[host].stack if host >= 0 else ()), name))]
        )
    calls = rows if work.events.op_call is None else work.events.op_call[rows]
    work.give_ops(rows, np.array(sites, dtype=np.int64)[number], first_call + calls)


def assign_sources(work: Work) -> Spans:
    """Returns the frames of the user's code."""
    frames = Spans(ranges_of(work.trace, RangeKind.FRAME, is_user_frame))
    work.source = sources_at(work, frames, work.thread, work.launch_ns)
    return frames


def sources_at(work: Work, frames: Spans, thread: Ints, time_ns: Ints) -> Ints:
    """The innermost frame at each moment, as its number in `work.sources`, or -1."""
    frame = frames.enclosing(thread, time_ns)
    used = distinct(frame)
    used = used[used >= 0]
    if not len(used):
        return constant(len(frame))
    line, lines = renamed(work.trace.names, frames.ranges.name[used], source_line)
    source = no_rows(len(frames))
    source[used] = np.array([work.sources[text] for text in lines])[line]
    return pick(source, frame)
