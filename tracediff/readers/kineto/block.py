"""The columns that one block of Kineto events is reduced to."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from tracediff.trace.columns import Ints, Mask

Table = dict[str, Ints]


def rows_of(table: Table, rows: Ints | Mask) -> Table:
    return {key: column[rows] for key, column in table.items()}


def keep_rows(table: Table, rows: Ints | Mask) -> None:
    """A column at a time, so that the table is never in memory twice."""
    for key in table:
        table[key] = table[key][rows]


def _numbering() -> dict[Any, int]:
    """As `Interner`, whose look-ups take longer because it is a class written in Python."""
    return defaultdict(count().__next__)


@dataclass
class Block:
    """Columns whose names, threads and operands index this block's own tables."""

    names: dict[Any, int] = field(default_factory=_numbering)
    threads: dict[Any, int] = field(default_factory=_numbering)  # (pid, tid)
    operands: dict[Any, int] = field(default_factory=_numbering)  # raw JSON
    tables: dict[tuple[str, str], Table] = field(default_factory=dict)  # by table and group, in file order
    flows: list[tuple[str, str, Any, Any, int]] = field(default_factory=list)  # ph, id, pid, tid, ns
    halves: list[bytes] = field(default_factory=list)  # begin and end events, as JSON
    other_reader: str | None = None  # its module, if the events turn out not to be Kineto's
    unread: Counter[str] = field(default_factory=Counter)  # spans that look like a device's, by category
    has_stacks: bool = False
    has_op_stacks: bool = False
