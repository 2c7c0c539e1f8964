"""Runs the stages of attribution on a trace, once for each device in it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracediff.attribute.captures import CapturedGraph
from tracediff.attribute.graphs import assign_layers
from tracediff.attribute.health import Damage, clip_overruns, find_damage, mark_incomplete
from tracediff.attribute.kinds import settle_steps
from tracediff.attribute.modules import assign_modules, assign_scopes, assign_the_rest
from tracediff.attribute.ops import assign_ops, assign_sources
from tracediff.attribute.replays import find_replays
from tracediff.attribute.spans import Spans
from tracediff.attribute.steps import assign_steps
from tracediff.attribute.timeline import tile
from tracediff.attribute.work import UnusableTraceError, Work, name_mask, ranges_of, renamed
from tracediff.base.patterns import UserPattern
from tracediff.base.terms import ROLES
from tracediff.kernels.names import op_name
from tracediff.trace.arrays import group, last_up_to, members, pick, sums
from tracediff.trace.columns import DeviceEvents, Ints, Launches, LaunchKind, RangeKind, Trace, joined

# A device with less of the work than this only saw a context being set up; it joins the busiest.
MINOR_DEVICE_SHARE = 0.01


def attribute(
    trace: Trace, marker: UserPattern | None = None, captures: list[CapturedGraph] | None = None
) -> Iterator[Work]:
    ops = Spans(ranges_of(trace, RangeKind.OP))
    if not len(trace.events) and not (trace.launches.kind <= LaunchKind.GRAPH).any():
        yield _on_cpu(trace, ops, marker)
        return
    damage = find_damage(trace)
    for timed, mistimed in _devices(trace.events, damage):
        work = Work(trace, timed)
        clip_overruns(work)
        replays = find_replays(work)
        launched_ns = pick(trace.launches.start_ns, mistimed.launch[mistimed.launch >= 0])
        lost = assign_steps(work, replays, marker, np.concatenate([damage.missing_ns, launched_ns]))
        missing, bad = np.split(lost, [len(damage.missing_ns)])
        bad = np.concatenate([bad, _steps_of_unlinked(work, mistimed.take(mistimed.launch < 0))])
        mark_incomplete(work, replays, missing, bad, damage.zeroed)
        assign_ops(work, ops, ops.enclosing(np.where(work.replayed, -1, work.thread), work.launch_ns))
        frames = assign_sources(work)
        assign_modules(work, ops, frames, marker)
        assign_scopes(work)
        assign_layers(work, replays, captures)
        assign_the_rest(work)
        settle_steps(work)
        tile(work)
        yield work


def _devices(events: DeviceEvents, damage: Damage) -> Iterator[tuple[DeviceEvents, DeviceEvents]]:
    """Each device's sound events, and its mistimed ones. Where that is all events, they are not copied."""
    if not damage.mistimed.any() and (events.device == events.device[:1]).all():
        yield events, events.take(damage.mistimed)
        return
    device, first = group(events.device)
    time_ns = sums(device, np.where(damage.mistimed, 0, events.duration_ns), len(first))
    minor = time_ns < MINOR_DEVICE_SHARE * time_ns.max()
    for _, rows in members(np.where(minor[device], time_ns.argmax(), device)):
        yield events.take(rows[~damage.mistimed[rows]]), events.take(rows[damage.mistimed[rows]])


def _steps_of_unlinked(work: Work, events: DeviceEvents) -> Ints:
    """The step of the event before each. One with no time at all could be in any step."""
    step = pick(work.step, last_up_to(work.events.start_ns, events.start_ns))
    if len(work.steps) == 1 or (events.start_ns == 0).any():
        for each in work.steps if len(events) else ():
            each.complete = False
    return step


def _is_gloo(name: str) -> bool:
    return name.startswith("gloo:")


def _on_cpu(trace: Trace, ops: Spans, marker: UserPattern | None) -> Work:
    """Each op's self time takes the place of a kernel, launched where the op starts.

    Gloo's ranges hold the time of collectives, which their ops only hand to Gloo's threads.
    """
    if not len(ops):
        raise UnusableTraceError("it holds no kernels and no ops", "record at least one whole step")
    ranges = joined(ops.ranges, ranges_of(trace, RangeKind.ANNOTATION, _is_gloo))
    nested = np.flatnonzero(ops.parent >= 0)
    self_ns = (ranges.duration_ns - sums(ops.parent[nested], ranges.duration_ns[nested], len(ranges))).clip(
        min=0
    )
    role = np.where(
        name_mask(trace.names, ranges.name, _is_gloo), ROLES.index("collective"), ROLES.index("kernel")
    )
    name, names = renamed(trace.names, ranges.name, op_name)
    blank = np.zeros(len(ranges), dtype=np.int8)
    none = blank - 1
    launches = Launches(
        ranges.start_ns, ranges.duration_ns, ranges.thread, blank + LaunchKind.OTHER, none, none
    )
    events = DeviceEvents(
        ranges.start_ns, self_ns, name + len(trace.names), role, blank, blank, np.arange(len(ranges))
    )
    work = Work(replace(trace, names=[*trace.names, *names], launches=launches), events, on_cpu=True)
    assign_steps(work, [], marker, np.empty(0, dtype=np.int64))
    assign_ops(work, ops, np.where(work.events.launch < len(ops), work.events.launch, -1))
    frames = assign_sources(work)
    assign_modules(work, ops, frames, marker)
    assign_the_rest(work)
    settle_steps(work)
    tile(work)
    return work
