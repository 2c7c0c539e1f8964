"""Reduces one block of an Ascend trace. Process names come last, so every span without a category is kept."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tracediff.readers.ascend.host import python_range
from tracediff.readers.chrome.events import decode_args
from tracediff.readers.chrome.numbers import exact_ns, loose_int
from tracediff.readers.chrome.shapes import Event
from tracediff.trace.activity import PYTHON_GC
from tracediff.trace.columns import RangeKind

_NO_CONNECTION = (1 << 32) - 1
_FLOWS = ("async_npu", "fwdbwd")
_QUEUE = ("enqueue", "dequeue")
_python_range = lru_cache(maxsize=1 << 16)(python_range)


class Point(NamedTuple):
    pid: str
    tid: str
    time_ns: int


class Span(NamedTuple):
    point: Point
    duration_ns: int
    name: str
    task_type: str
    connection: int
    dtype: str  # of a collective
    elements: int


class Op(NamedTuple):
    point: Point
    duration_ns: int
    name: str
    kind: int
    dims: str = ""
    dtypes: str = ""
    sequence: int = -1


class _Args(msgspec.Struct, gc=False):
    task_type: Any = msgspec.field(default="", name="Task Type")
    connection: Any = msgspec.field(default=-1, name="connection_id")
    dims: Any = msgspec.field(default="", name="Input Dims")
    dtypes: Any = msgspec.field(default="", name="Input type")
    sequence: Any = msgspec.field(default=-1, name="Sequence number")
    data_type: Any = ""
    count: Any = -1
    name: Any = ""
    labels: Any = ""


@dataclass
class Part:
    spans: list[Span] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    flow_ends: list[tuple[str, str, str, Point]] = field(default_factory=list)  # category, id, phase
    processes: dict[str, str] = field(default_factory=dict)
    devices: dict[str, int] = field(default_factory=dict)
    threads: dict[tuple[str, str], str] = field(default_factory=dict)
    has_stacks: bool = False

    @classmethod
    def joined(cls, parts: Iterable["Part"]) -> "Part":
        whole = cls()
        for part in parts:
            whole.spans += part.spans
            whole.ops += part.ops
            whole.flow_ends += part.flow_ends
            whole.processes |= part.processes
            whole.devices |= part.devices
            whole.threads |= part.threads
            whole.has_stacks |= part.has_stacks
        return whole

    def linked(self, category: str) -> list[tuple[Point, Point]]:
        """Each flow's start and end. Tasks that start together share an id, and pair up in order."""
        ends: dict[str, tuple[list[Point], list[Point]]] = {}
        for flow_category, number, phase, point in self.flow_ends:
            if flow_category == category:
                ends.setdefault(number, ([], []))[phase == "f"].append(point)
        return [pair for starts, finishes in ends.values() for pair in zip(starts, finishes, strict=False)]


def _text(value: Any) -> str:
    return sys.intern(value) if isinstance(value, str) else ""


def _point(event: Event) -> Point:
    return Point(str(event.pid), str(event.tid), exact_ns(event.ts))


def reduce_block(events: Iterable[Event]) -> Part:
    part = Part()
    for event in events:
        if event.ph == "X":
            _add_span(part, event)
        elif event.ph in ("s", "f") and event.cat in _FLOWS:
            part.flow_ends.append((event.cat, str(event.id), event.ph, _point(event)))
        elif event.ph == "M":
            _add_metadata(part, event)
    return part


def _add_span(part: Part, event: Event) -> None:
    if event.cat == "python_function":
        part.has_stacks = True
        kind, name = _python_range(event.name)
        if kind >= 0:
            part.ops.append(Op(_point(event), exact_ns(event.dur), name, kind))
    elif event.cat == "GC":
        part.ops.append(Op(_point(event), exact_ns(event.dur), PYTHON_GC, RangeKind.FRAME))
    elif event.cat not in _QUEUE:
        args = decode_args(event.args, _Args)
        where = (_point(event), exact_ns(event.dur), sys.intern(event.name))
        if event.cat in ("cpu_op", "user_annotation"):
            kind = RangeKind.OP if event.cat == "cpu_op" else RangeKind.ANNOTATION
            part.ops.append(Op(*where, kind, _text(args.dims), _text(args.dtypes), loose_int(args.sequence)))
        else:
            connection = loose_int(args.connection)
            connection = -1 if connection == _NO_CONNECTION else connection
            message = _text(args.data_type), loose_int(args.count)
            part.spans.append(Span(*where, _text(args.task_type), connection, *message))


def _add_metadata(part: Part, event: Event) -> None:
    args, pid = decode_args(event.args, _Args), str(event.pid)
    if event.name == "process_name":
        part.processes[pid] = _text(args.name)
    elif event.name == "thread_name":
        part.threads[pid, str(event.tid)] = _text(args.name)
    elif event.name == "process_labels" and (label := re.fullmatch(r"NPU (\d{1,9})", _text(args.labels))):
        part.devices[pid] = int(label[1])
