"""Joins the blocks of a Kineto file into whole columns."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from tracediff.readers.chrome.numbers import BAD_TIME, exact_ns
from tracediff.readers.chrome.shapes import NULL, Event
from tracediff.readers.kineto.block import Block, Table
from tracediff.readers.kineto.reducing import reduce_block
from tracediff.readers.source import OtherFormat
from tracediff.trace.columns import Flows, Interner, Ints, from_rows

_SPAN = {"start_ns": "i8", "duration_ns": "i8", "thread": "i4", "name": "i4"}
_IDS = {"correlation": "i8", "external": "i4"}
_PLACE = {"device": "i4", "stream": "i4"}
_TOTALS = {"total_allocated": "i8", "total_reserved": "i8"}
# Each table's first column is a time.
_COLUMNS = {
    "events": _SPAN | _IDS | _PLACE | {"role": "i1", "size_bytes": "i8", "blocks": "i8"},
    "calls": _SPAN | _IDS | {"kind": "i1", "kernel": "i4", "blocks": "i8"},
    "ranges": _SPAN | {"kind": "i1", "order": "i4", "operands": "i4", "sequence": "i4"},
    "memory": {"time_ns": "i8", "thread": "i4", "device": "i4", "address": "i8", "bytes": "i8"} | _TOTALS,
}
_INTERNED = {"name": "names", "kernel": "names", "thread": "threads", "operands": "operands"}


class Collected(NamedTuple):
    """Rows and tables are in an order that does not depend on how the file was cut into blocks."""

    events: Table
    calls: Table
    ranges: Table
    memory: Table
    flows: Flows
    names: list[str]
    threads: list[tuple[str, str]]  # pid, tid
    operands: list[bytes]


class Collector:
    def __init__(self) -> None:
        self.has_stacks = self.has_op_stacks = False
        self.unread: Counter[str] = Counter()
        self._ids = {table: Interner() for table in ("names", "threads", "operands")}
        # Growing buffers, since the memory of thousands of small arrays is never given back.
        self._columns: dict[tuple[str, str], dict[str, bytearray]] = {}
        self._flow_ends: dict[tuple[str, str], dict[str, tuple[int, int]]] = defaultdict(dict)
        self._halves: list[bytes] = []
        self._emptied = Block()

    def absorb(self, block: Block) -> Block:
        if block.other_reader:
            raise OtherFormat(block.other_reader)
        numbers = {
            "names": _numbers(self._ids["names"], block.names),
            "threads": _numbers(self._ids["threads"], [(str(pid), str(tid)) for pid, tid in block.threads]),
            "operands": _numbers(self._ids["operands"], block.operands),
        }
        for part, table in block.tables.items():
            buffers = self._columns.setdefault(part, defaultdict(bytearray))
            for key, column in table.items():
                buffers[key] += _renumbered(key, column, numbers).data
        for phase, number, pid, tid, time_ns in block.flows:
            self._flow_ends[str(pid), number][phase] = (self._ids["threads"][str(pid), str(tid)], time_ns)
        self._halves += block.halves
        self.unread += block.unread
        self.has_stacks |= block.has_stacks
        self.has_op_stacks |= block.has_op_stacks
        return self._emptied

    def finish(self) -> Collected:
        self.absorb(reduce_block(_join_halves(self._halves)))
        values = {table: sorted(ids) for table, ids in self._ids.items()}
        numbers = {
            table: _numbers(Interner({value: at for at, value in enumerate(values[table])}), ids)
            for table, ids in self._ids.items()
        }
        events, calls, ranges, memory = (self._table(name, numbers) for name in _COLUMNS)
        pairs = [(*ends["s"], *ends["f"]) for ends in self._flow_ends.values() if len(ends) == 2]
        flows = from_rows(Flows, [pair for pair in pairs if BAD_TIME not in pair])
        flows.forward_thread = numbers["threads"][flows.forward_thread]
        flows.backward_thread = numbers["threads"][flows.backward_thread]
        names = [name or "(unnamed)" for name in values["names"]]
        return Collected(events, calls, ranges, memory, flows, names, values["threads"], values["operands"])

    def _table(self, name: str, numbers: dict[str, Ints]) -> Table:
        """A column that a group lacks is -1 in its rows."""
        parts = [self._columns.pop(part) for part in sorted(self._columns) if part[0] == name]
        time = next(iter(_COLUMNS[name]))
        rows = [len(part[time]) // 8 for part in parts]
        table = {}
        for key, dtype in _COLUMNS[name].items():
            pieces = [
                part.pop(key) if key in part else bytearray(np.full(size, -1, dtype).data)
                for part, size in zip(parts, rows, strict=True)
            ]
            table[key] = _renumbered(key, np.frombuffer(_joined(pieces), dtype), numbers)
        return table


def _joined(pieces: list[bytearray]) -> bytearray:
    """The largest piece takes in the others, since fresh memory costs more than the copying does."""
    if not pieces:
        return bytearray()
    largest = max(range(len(pieces)), key=lambda at: len(pieces[at]))
    whole = pieces[largest]
    whole[:0] = b"".join(pieces[:largest])
    whole += b"".join(pieces[largest + 1 :])
    return whole


def _renumbered(key: str, column: Ints, numbers: dict[str, Ints]) -> Ints:
    return numbers[_INTERNED[key]].take(column) if key in _INTERNED else column


def _numbers(ids: Interner, values: Any) -> Ints:
    """The last entry keeps -1 as it is."""
    return np.array([*map(ids.__getitem__, values), -1], dtype=np.int32)


def _join_halves(halves: list[bytes]) -> list[Event]:
    """Begin and end events as whole spans. A half that lacks its other half has no duration."""
    events = map(msgspec.json.Decoder(Event).decode, halves)
    open_spans: dict[tuple[str, str], list[tuple[int, Event]]] = defaultdict(list)
    spans = []
    for time_ns, event in sorted(((exact_ns(e.ts), e) for e in events), key=lambda timed: timed[0]):
        stack = open_spans[str(event.pid), str(event.tid)]
        if event.ph == "E" and stack:
            start_ns, span = stack.pop()
            span.dur = NULL if start_ns == BAD_TIME else Raw(b"%d.%03d" % divmod(time_ns - start_ns, 1000))
            span.args = _both_args(span.args, event.args)
            continue
        if event.ph == "B":
            stack.append((time_ns, event))
        event.ph, event.dur = "X", NULL
        spans.append(event)
    return spans


def _both_args(begin: Raw, end: Raw) -> Raw:
    members = [text[1:-1].strip() for text in (bytes(begin), bytes(end)) if text.startswith(b"{")]
    return Raw(b"{%b}" % b",".join(filter(None, members)))
