"""The sections of a comparison: the verdict, the two sides, the causes, and then the detail."""

from collections.abc import Iterator
from dataclasses import replace

from tracediff.gate.model import Comparison
from tracediff.reports import document as doc
from tracediff.reports.compare import brief, conclusion, head, parts, words
from tracediff.reports.compare.counters import CounterTables, gates_counts_alone
from tracediff.reports.compare.layers import by_index, sequences
from tracediff.reports.compare.tables import Tables

_SWAPS = 3  # causes whose old and new kernels the terminal names
_LEAST_CHECKS = 10  # --top hides none of these
_SUMMARY_CAUSES = 8
_CAUSES = doc.Rows(terminal=6, markdown=5)
_WHOLE = doc.Rows(terminal=None, markdown=40)
_PHASES = doc.Rows(terminal=None, markdown=40, page=30)
_PARTS = doc.Rows(terminal=None, markdown=60, page=60)
_CALL = doc.Rows(terminal=100, markdown=100, page=24)
_SHEETS_FIRST = (
    "Roles",
    "Categories",
    "Causes",
    "Wall time causes",
    "Modules",
    "Ops",
    "Kernels",
    "calls",
    "Layers",
    "Step kinds",
)


def document(result: Comparison, view: doc.View) -> doc.Document:
    tables = Tables(result, view.format)
    if view.brief:
        return brief.document(tables, view)
    counters = list(CounterTables(result, tables.labels, view).sections())
    counts_alone = gates_counts_alone(result)
    concluding = conclusion.sentences(result)
    if concluding and view.format == "workbook":
        blocks = [*_conclusion(result, concluding), *_by_part(tables, view), *_facts(result)]
    else:
        blocks = [*_opening(result, concluding, view), *_facts(result)]
        if concluding:
            blocks += _by_part(tables, view)
    if counts_alone:
        blocks += counters
    blocks += _main_sections(tables, [] if counts_alone else counters, view, concluded=bool(concluding))
    blocks += _detail(tables, view)
    if view.format in ("workbook", "page") or any(block.asked for block in result.blocks):
        about = "One call, kernel by kernel, side by side."
        blocks += [
            doc.Section(table, about, _CALL, group="calls")
            for table in sequences(tables.result, tables.labels)
        ]
    first: tuple[str, ...] = ()
    if view.format == "workbook":
        first = _SHEETS_FIRST
        if concluding and result.parts:
            first = ("Roles", "calls", "Kernels", *first)
    title = "tracediff" if view.format == "markdown" else f"{result.base.name} against {result.new.name}"
    listed = doc.Document(title, blocks, result.verdict, [doc.Note(words.coverage(result), "matched")], first)
    if view.format == "page":
        from tracediff.reports.compare import page

        return page.document(tables, listed)
    return listed


def _conclusion(result: Comparison, sentences: list[str]) -> Iterator[doc.Block]:
    """A verdict stays in the banner."""
    if result.verdict:
        yield head.verdict(result)
    else:
        first, *sentences = sentences
        yield doc.Headline(first)
    yield doc.Notes([doc.Note(sentence) for sentence in sentences])


def _by_part(tables: Tables, view: doc.View) -> Iterator[doc.Block]:
    leads = parts.across_devices(tables.result)
    yield doc.Section(tables.parts(), rows=_PARTS, folded=not leads, on_summary=True)
    yield doc.Section(tables.opportunities(), rows=_WHOLE, folded=False, on_summary=True)
    if view.format == "workbook":
        bars = doc.Bars(
            "Time a step by role (us)", lambda c: c.kind == "time" and not c.unit, under=parts.TITLE
        )
        yield doc.Section(
            tables.roles(), "Each role's time, kernels and rates.", bars=bars if leads else None
        )


def _facts(result: Comparison) -> list[doc.Block]:
    findings = head.findings(result)
    return [*([head.finding_notes(findings)] if findings else []), head.sides(result, words.notes(result))]


def _opening(result: Comparison, concluding: list[str], view: doc.View) -> list[doc.Block]:
    """The page says who is faster in its own way, and a workbook has a line for its headline."""
    if view.format in ("terminal", "markdown") and not gates_counts_alone(result):
        headline, sentences = head.in_words(result, concluding)
    else:
        headline, sentences = head.verdict(result), [" ".join(concluding)] if concluding else []
    if view.format == "workbook":
        headline = headline._replace(detail=head.other_failures(result))
    return [headline, *([head.conclusion_notes(sentences)] if sentences else [])]


def _main_sections(
    tables: Tables, counters: list[doc.Section], view: doc.View, *, concluded: bool
) -> Iterator[doc.Block]:
    result = tables.result
    swaps = 0 if view.is_file else view.top or _SWAPS
    causes = tables.causes(swaps)
    if view.format == "workbook":
        causes = replace(causes, title="Causes")
    about = "Every cause of the change, the largest first."
    wall_about = "Why the step's wall time changed, the largest cause first."
    waits = doc.Section(tables.wall_causes(), wall_about, _CAUSES, folded=not words.is_about_waiting(result))
    if words.is_about_waiting(result):
        yield waits
    are_minor = words.is_about_waiting(result) and not words.kernels_matter(result)
    yield doc.Section(causes, about, _CAUSES, folded=are_minor)
    if not words.is_about_waiting(result):
        yield waits
    by_part = concluded and bool(result.parts)  # the summary has told where the time goes
    about = "The sum of kernels, and busy, idle and wall time."
    yield doc.Section(tables.phases(), about, _PHASES, len(result.phases) > 1, on_summary=not by_part)
    if not by_part or any(phase.base_tokens != phase.new_tokens for phase in result.phases):
        yield doc.Section(tables.tokens(), "The tokens of a step, and the device time of a token.", _WHOLE)
    if view.format == "workbook" and not by_part:
        if words.is_about_waiting(result):
            yield doc.Section(tables.top_wall_causes(_SUMMARY_CAUSES), on_summary=True)
        yield doc.Section(tables.top_causes(_SUMMARY_CAUSES), on_summary=True)
    if not concluded:
        yield from _by_part(tables, view)
    yield doc.Section(
        tables.lone_kinds(), rows=doc.Rows(terminal=6, markdown=5), folded=False, on_summary=True
    )
    if view.is_file or len(result.checks) > 1:
        checks = tables.checks() if view.is_file else tables.checks().cut(max(view.top or 0, _LEAST_CHECKS))
        yield doc.Section(checks, "Each rule of the gate, with its limit and evidence.", _WHOLE)
    yield from counters
    if result.verdict:
        about = "Rows that grew enough to fail, but are not gated."
        yield doc.Section(tables.hot_spots(), about, doc.Rows(terminal=None))
    yield doc.Warnings(words.warnings([result.base, result.new]))
    about = "Time, shares and rates by category."
    bars = None if by_part else _category_bars(result)
    yield doc.Section(tables.categories(), about, doc.Rows(terminal=None, page=20), bars=bars)
    if _modules_tell_something(result, view):
        yield doc.Section(
            tables.modules(), "The module tree, in collapsible groups.", doc.Rows(markdown=40, page=25)
        )


def _modules_tell_something(result: Comparison, view: doc.View) -> bool:
    if view.format == "terminal":
        return result.level != "categories" and (bool(result.causes) or result.basis == "shares")
    return view.format != "page" or words.has_module_tree(result)


def _category_bars(result: Comparison) -> doc.Bars:
    if result.basis == "shares":
        return doc.Bars("Share of time by category (%)", lambda column: column.unit == "share")
    return doc.Bars(f"Time {result.extent} by category (us)", lambda column: column.kind == "time")


def _detail(tables: Tables, view: doc.View) -> Iterator[doc.Block]:
    yield doc.Section(tables.kinds(), "Each kind of step that both sides have.")
    yield doc.Section(tables.ops(), "Each op and shape, with TFLOP/s and percent of peak.")
    yield doc.Section(tables.kernels(), "Each kernel, under its role or beside the one that replaced it.")
    if view.format == "workbook":
        yield doc.Section(by_index(tables.result, tables.labels), "Time by layer index.")
