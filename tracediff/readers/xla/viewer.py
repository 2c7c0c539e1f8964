"""`.trace.json.gz`, which XLA writes for a trace viewer. Its processes are planes, and its threads lines."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from tracediff.base.terms import Notice
from tracediff.readers.chrome.events import decode_args
from tracediff.readers.chrome.numbers import BAD_TIME, loose_int, nanoseconds
from tracediff.readers.chrome.scanner import scan
from tracediff.readers.chrome.shapes import Event
from tracediff.readers.columns import numbers
from tracediff.readers.source import Source
from tracediff.readers.xla.devices import GPU_PLANE
from tracediff.readers.xla.profile import ID_STATS, LABEL_STATS, NO_ID, Events, Label, Line, Profile, as_id
from tracediff.readers.xla.traces import build, is_device_line
from tracediff.trace.columns import Interner, Trace, from_rows, joined

MAX_EVENTS = 1_000_000  # XLA writes only so many, the earliest

_STATS = [*ID_STATS, "long_name", *LABEL_STATS]
_Args: Any = msgspec.defstruct(
    "_Args",
    [
        (f"stat{at}", str | int | float | None, msgspec.field(default=None, name=n))
        for at, n in enumerate(_STATS)
    ],
    gc=False,
)
_Thread = tuple[str, str]  # pid, tid


@dataclass
class _Block:
    """Its events' lines and labels index its own tables."""

    events: Events = field(default_factory=lambda: from_rows(Events))
    threads: list[_Thread] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    titles: dict[_Thread, str] = field(default_factory=dict)  # a process has no tid


def read(source: Source) -> list[Trace]:
    threads, labels = Interner(), Interner()
    titles: dict[_Thread, str] = {}

    def absorb(block: _Block) -> _Block:
        block.events.line = numbers(threads[thread] for thread in block.threads)[block.events.line]
        block.events.label = numbers(labels[label] for label in block.labels)[block.events.label]
        titles.update(block.titles)
        return _Block(block.events)

    scanned = scan(source, _reduce, absorb)
    events = joined(*(block.events for block in scanned.parts))
    scanned.parts.clear()
    lines = [Line(titles.get((pid, ""), ""), titles.get((pid, tid), "")) for pid, tid in threads]
    profile = Profile(events, lines, list(labels))
    if len(events) >= MAX_EVENTS:
        message = f"This file holds only the first {MAX_EVENTS:,} events. Give the .xplane.pb beside it."
        profile.lost = Notice("events_dropped", message)
    elif any(not line.plane or (GPU_PLANE.search(line.plane) and not line.name) for line in lines):
        message = "Some events are on rows without a name, and are left out. Give the .xplane.pb beside it."
        profile.lost = Notice("events_dropped", message)
    undated = (events.start_ns == BAD_TIME) | (events.duration_ns == BAD_TIME)
    events.start_ns[undated], events.duration_ns[undated] = 0, -1
    trace = build(source, profile)
    trace.notices += scanned.notices
    trace.salvaged |= scanned.salvaged or scanned.skipped_events
    if not any(map(is_device_line, lines)):
        message = "On a CPU, this file has no scopes. Give the .xplane.pb beside it for modules."
        trace.notices.append(Notice("no_modules", message))
    return [trace]


def _reduce(events: Iterable[Event]) -> _Block:
    block, spans = _Block(), []
    for event in events:
        if event.ph == "X":
            spans.append(event)
        elif event.ph == "M" and event.name in ("process_name", "thread_name"):
            tid = str(event.tid) if event.name == "thread_name" else ""
            block.titles[str(event.pid), tid] = _label(event.name, _stats(event)[len(ID_STATS) :]).name
    if not spans:
        return block
    threads, described, rows = Interner(), Interner(), []
    for event in spans:
        stats = _stats(event)
        ids = [NO_ID if value is None else as_id(loose_int(value)) for value in stats[: len(ID_STATS)]]
        rows.append((threads[event.pid, event.tid], described[event.name, stats[len(ID_STATS) :]], *ids))
    times_ns = nanoseconds([event.ts for event in spans]), nanoseconds([event.dur for event in spans])
    block.events = Events(*times_ns, *np.array(rows, dtype=np.int64).T)
    block.threads = [(str(pid), str(tid)) for pid, tid in threads]
    block.labels = [_label(*each) for each in described]
    return block


def _stats(event: Event) -> tuple[Any, ...]:
    return msgspec.structs.astuple(decode_args(event.args, _Args))


def _label(shown_name: str, stats: tuple[Any, ...]) -> Label:
    long_name, *values = stats
    pairs = zip(LABEL_STATS.values(), values, strict=True)
    return Label(
        str(long_name or shown_name), **{key: str(value) for key, value in pairs if value is not None}
    )
