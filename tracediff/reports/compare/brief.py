"""A comparison on one screen of a terminal: the verdict, the findings and the largest causes."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

from tracediff.reports import screenful
from tracediff.reports.compare import conclusion, head, words
from tracediff.reports.compare.counters import CounterTables, gates_counts_alone
from tracediff.reports.compare.layers import sequences
from tracediff.reports.compare.tables import Tables
from tracediff.reports.document import Block, Document, Rows, Section, View, Warnings
from tracediff.reports.table import Table

_ROLES_A_CAUSE = 3  # a cause takes about this many lines, and a role one
_CALL = Rows(terminal=100)


class _Room(NamedTuple):
    rows: int  # of a ranked table
    detailed: int  # causes that have their rates and source line
    swaps: int  # causes that have their old and new kernels
    sentences: int  # findings, and notes
    has_hints: bool


_ROOMS = (
    _Room(6, 6, 3, 8, has_hints=True),
    _Room(5, 5, 1, 6, has_hints=True),
    _Room(5, 2, 1, 5, has_hints=False),
    _Room(4, 1, 0, 4, has_hints=False),
    _Room(3, 1, 0, 3, has_hints=False),
    _Room(2, 0, 0, 3, has_hints=False),
)


def document(tables: Tables, view: View) -> Document:
    """Rows and calls that were asked for are given however long they are."""
    rooms = list(_ROOMS)
    if view.top:
        rooms = [rooms[0]._replace(rows=view.top, detailed=view.top, swaps=view.top)]
    if any(block.asked for block in tables.result.blocks):
        rooms = rooms[:1]
    return screenful.shortening([_form(tables, view, room) for room in rooms])


def _form(tables: Tables, view: View, room: _Room) -> Document:
    result = tables.result
    if gates_counts_alone(result):  # the times of a machine that nobody trusts would bury the verdict
        concluding: list[str] = []
        headline = head.verdict(result)
        listed: list[Block] = [*CounterTables(result, tables.labels, view).sections()]
    else:
        concluding = conclusion.sentences(result)
        headline, concluding = head.in_words(result, concluding)
        listed = [Section(table, rows=Rows(terminal=None)) for table in _tables(tables, view, room)]
    if any(block.asked for block in result.blocks):
        listed += [Section(table, rows=_CALL) for table in sequences(tables.result, tables.labels)]
    findings, notes = head.findings(result), words.notes(result)
    if result.lone_kinds and result.verdict in (None, "pass"):
        notes.append(words.lone_kinds(result))
    sides = [result.base, result.new]
    warnings = words.warnings(sides)
    if not room.has_hints:
        sides = [
            side.model_copy(update={"warnings": screenful.without_hints(side.warnings)}) for side in sides
        ]
    told = words.warnings(sides)
    blocks = [
        headline,
        head.conclusion_notes(concluding),
        head.finding_notes(findings[: room.sentences]),
        head.sides(result, notes[: room.sentences]),
        *listed,
        Warnings(told),
    ]
    more = screenful.how_to_see_more(
        finding=len(findings) - room.sentences,
        note=len(notes) - room.sentences,
        warning=len(warnings) - len(told),
    )
    return Document("", blocks, result.verdict, last_line=more)


def _tables(tables: Tables, view: View, room: _Room) -> Iterator[Table]:
    result = tables.result
    yield from _unmet_checks(tables, view, room)
    if result.basis == "shares":
        yield tables.categories().cut(2 * room.rows)
    elif result.parts and conclusion.sentences(result):
        yield _by_change(tables.parts()).cut(view.top or _ROLES_A_CAUSE * room.rows)
    else:
        about_waiting = result.same_device and words.is_about_waiting(result)
        if about_waiting:
            yield tables.wall_causes().cut(room.rows)
        if not about_waiting or words.kernels_matter(result):
            yield _causes(tables, room)
    if result.verdict:
        if result.verdict != "pass":
            yield tables.lone_kinds().cut(room.rows)
        if result.verdict != "fail" and result.same_device:  # or they only repeat the table above
            yield tables.hot_spots().cut(room.rows)


def _unmet_checks(tables: Tables, view: View, room: _Room) -> Iterator[Table]:
    """The headline gives the first, so one alone needs no table unless the policy has a reason for it."""
    unmet = [check for check in tables.result.checks if check.verdict != "pass"]
    if len(unmet) > 1 or any(check.reason for check in unmet):
        result = tables.result.model_copy(update={"checks": unmet})
        yield Tables(result, view.format).checks().cut(2 * room.rows)
        yield CounterTables(result, tables.labels, view).checks().cut(2 * room.rows)


def _by_change(table: Table) -> Table:
    """So that a cut keeps every subtotal, and the roles that differ most."""
    at = next(at for at, column in enumerate(table.columns) if column.kind == "delta")
    rows = [row._replace(weight=inf if row.strong else abs(float(row.cells[at] or 0))) for row in table.rows]
    return replace(table, rows=rows)


def _causes(tables: Tables, room: _Room) -> Table:
    table = tables.causes(room.swaps).cut(room.rows)
    rows = [row if at < room.detailed else row._replace(notes=()) for at, row in enumerate(table.rows)]
    return replace(table, rows=rows)
