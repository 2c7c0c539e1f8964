"""A comparison's page: what its first screen says, and which tab has each of its sections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracediff.base.units import counted, format_time
from tracediff.diff.model import ItemPair, OpChange, PartChange
from tracediff.diff.tables import NO_OP
from tracediff.gate.model import Check, Comparison, Finding
from tracediff.query.parts import job_name
from tracediff.reports import document as doc
from tracediff.reports.compare import charts, conclusion, lead, parts, waterfalls, words
from tracediff.reports.compare.counters import gates_counts_alone
from tracediff.reports.compare.places import Places
from tracediff.reports.compare.tables import Tables
from tracediff.reports.drill import steps, timeline, work
from tracediff.reports.subtotals import capital
from tracediff.reports.text import verdict_word

_WAITS, _CALLS = "Wall time causes", "calls"
_COUNTS = ("Counters a step", "Counter places", "Memory at the peak")
_TELLING_KERNELS = 0.1  # of the change of wall time; a smaller change of kernels is not on the summary
_WEIGHTED = ("Modules", "Categories", "Ops", "Kernels")  # these cover all phases
_FOLLOWING = (
    *("icicle", parts.TITLE, work.TITLE, _WAITS, "Counter places", "Memory at the peak"),
    *(_CALLS, timeline.STEP, steps.RANKS),
)


def document(tables: Tables, listed: doc.Document) -> doc.Document:
    """`listed` has the sections that all files have."""
    result = tables.result
    places = Places(result, result.evidence, tables.labels) if result.evidence else None
    notes = [note for block in listed.blocks if isinstance(block, doc.Notes) for note in block.notes]
    findings = [note.item for note in notes if isinstance(note.item, Finding)]
    rest = conclusion.sentences(result)[1:]  # the banner says who is faster, and about noise
    gaps = list(_gaps(tables, places)) if places else []
    obvious = [notice.message for notice in result.notices if notice.code == "different_devices"]
    obvious += [check.message for check in result.checks if check.verdict != "pass"]  # the banner has them
    # The tree of ops has every cause, and hot spots are about a gate.
    left_out = ["Largest causes" if places else "", "" if result.verdict else "Hot spots"]
    kept = [block for block in listed.blocks if isinstance(block, doc.Section | doc.Warnings)]
    blocks: list[doc.Block] = [
        *_banner(result, places),
        doc.Points([*gaps, *(_finding(each, result, places) for each in findings)], "Findings"),
        doc.Points([doc.Point(each) for each in rest if each != conclusion.SINGLE_STEP], "In short"),
        doc.Notes([note for note in notes if note.tone != "strong" and note.text not in obvious]),
        *charts.tiles(result),
        *(block for block in kept if doc.name_of(block) not in left_out),
        *charts.charts(tables),
    ]
    if places:
        blocks = [_for_page(b, tables, places) if isinstance(b, doc.Section) else b for b in blocks]
        blocks += waterfalls.waterfalls(result, tables.labels, places)
        blocks = [*_with_timelines(blocks, tables, places), places.work.section(_work_note(result))]
        blocks.append(doc.Atlas(places.all, places.locate, _FOLLOWING, places.work.short_names))
    return replace(listed, blocks=blocks, tabs=_tabs(result))


def _banner(result: Comparison, places: Places | None) -> Iterator[doc.Block]:
    """Who is faster, and then every check that did not pass. The result's headline extends the first."""
    leads = [] if gates_counts_alone(result) else list(lead.headlines(result))
    points = [_check(check, result, places) for check in result.checks if check.verdict != "pass"]
    is_told = any(point.text == result.headline for point in points)
    says_more = result.verdict or any(each.code == "workload_changed" for each in result.findings)
    yield from leads
    if is_told and not leads:
        yield doc.Headline(f"{counted(len(points), 'check')} did not pass.")
    elif not leads:
        yield doc.Headline(result.headline, advice=() if points else words.advice(result))
    elif not is_told and says_more:
        yield doc.Headline("", result.headline, () if points else words.advice(result))
    yield doc.Points(points)


def _check(check: Check, result: Comparison, places: Places | None) -> doc.Point:
    why = f"The rule's reason: {check.reason}" if check.reason else ""
    return doc.Point(
        result.headline if result.headline.startswith(check.message) else check.message,
        verdict_word(check.verdict),
        check.verdict,
        advice=" ".join(filter(None, [check.advice, why])),
        source=(check.count and check.count.source) or "",
        link=places.locate(check).link if places else "",
    )


def _gaps(tables: Tables, places: Places) -> Iterator[doc.Point]:
    """Across devices, the roles that differ most stand for the findings on kernels."""
    for row in tables.opportunities().rows:
        part = row.item
        if isinstance(part, PartChange):
            delta_us, link = part.delta_us or 0, places.locate(part).link
            slow, fast = tables.labels[::-1] if delta_us > 0 else tables.labels
            phase = f" in {part.phase}" if len(tables.result.phases) > 1 else ""
            gain = f"{slow} would gain {part.closing_gain_pct:.1f}% of its step by matching {fast}"
            text = " ".join([f"{capital(job_name(part.job))}{phase}: {gain}.", *row.notes])
            cost, tone = format_time(delta_us, signed=True), "worse" if delta_us > 0 else "better"
            yield doc.Point(text, cost, tone, source=places.source_of(part), link=link)


def _finding(finding: Finding, result: Comparison, places: Places | None) -> doc.Point:
    weight = next(phase.weight for phase in result.phases if phase.name == finding.phase)
    is_timed = finding.cost_us and (finding.cost_us > 0) == finding.worse
    return doc.Point(
        finding.message,
        format_time(finding.cost_us / weight, signed=True) if is_timed else "",
        "worse" if finding.worse else "better",
        source=finding.source or "",
        link=places.locate(finding).link if places else "",
    )


def _work_note(result: Comparison) -> str:
    if result.extent == "in all":
        return "Sums of kernels, in all."
    step = "in a step of the row's phase" if len(result.phases) > 1 else "a step"
    return f"Sums of kernels {step}. The largest change first."


def _for_page(section: doc.Section, tables: Tables, places: Places) -> doc.Section:
    """Wall time is told phase by phase, as its waterfalls are. What has no op is known by its category."""
    table, result = section.table, tables.result
    if table.title == _WAITS and len(result.phases) > 1:
        unweighted = Tables(result.model_copy(update={"wall_causes": places.wall_causes}), "page")
        table = replace(unweighted.wall_causes(), note="Each is of a step of its phase.")
    elif table.title in _WEIGHTED and len(result.phases) > 1:
        table = replace(table, note=f"{table.note} {charts.WEIGHTED}".strip())
    rows = [
        row._replace(notes=[row.item.category])
        if isinstance(row.item, OpChange) and row.item.name == NO_OP
        else row
        for row in table.rows
    ]
    return replace(section, table=replace(table, rows=rows))


def _with_timelines(blocks: Sequence[doc.Block], tables: Tables, places: Places) -> Iterator[doc.Block]:
    """Each layer's table gets its timeline, and the summary that of the first."""
    is_first = True
    for block in blocks:
        if isinstance(block, doc.Section) and block.group == _CALLS:
            pairs = [row.item for row in block.table.rows if isinstance(row.item, ItemPair)]
            sides = charts.call_sides(pairs, tables.labels, places)
            block = replace(block, widget={"sides": sides})
            if sides and is_first:
                yield timeline.of_layer(block.table.title, sides)
                is_first = False
        yield block


def _summary(result: Comparison) -> list[str]:
    if gates_counts_alone(result):
        return list(_COUNTS)
    if result.basis != "steps":
        return ["Categories", "Modules"]
    if parts.across_devices(result):
        by_what = parts.TITLE if result.parts else waterfalls.OF_KERNELS
        return [timeline.STEP, timeline.LAYER, by_what, "icicle"]
    if not words.is_about_waiting(result):
        return [waterfalls.OF_KERNELS, timeline.STEP, steps.RANKS, timeline.LAYER, "icicle"]
    kernels_matter = abs(result.total.delta_us or 0) > _TELLING_KERNELS * abs(result.wall.delta_us or 0)
    kernels = [waterfalls.OF_KERNELS, timeline.LAYER, "icicle"] if kernels_matter else []
    return [waterfalls.OF_WALL, timeline.STEP, steps.RANKS, *kernels]


def _tabs(result: Comparison) -> dict[str, Sequence[str]]:
    return {
        "Summary": [*_summary(result), "Largest causes", "Not gated", "Not compared"],
        "Wall time": [waterfalls.OF_WALL, timeline.STEP, _WAITS, steps.STEPS, steps.RANKS, doc.OTHERS],
        "Layers": [parts.TITLE, "Largest opportunities", steps.LAYERS, _CALLS, "Roles"],
        "Modules": ["icicle", "Modules"],
        "Ops and kernels": [
            waterfalls.OF_KERNELS,
            work.TITLE,
            "Categories",
            "roofline",
            "Ops",
            "Kernels",
        ],
        "Counters": _COUNTS,
        "Gate": ["Checks", "Checks of counters", "Hot spots"],
    }
