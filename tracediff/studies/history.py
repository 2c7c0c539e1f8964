"""The trend over a line of snapshots: where it stepped, and how far it crept in between."""

from collections.abc import Callable, Iterable, Iterator

from tracediff.base.errors import UsageError
from tracediff.diff.model import REMAINDER, Cause, Change
from tracediff.diff.terms import change
from tracediff.gate.model import SEVERITY, Check, Comparison, Finding, Topic
from tracediff.snapshot.core import Warning
from tracediff.snapshot.model import Snapshot
from tracediff.studies.counter_history import CounterHistory
from tracediff.studies.history_model import History, Point, StepChange
from tracediff.studies.trends import COMMUNICATION, Key, Move, is_rescaled, step_changes, trend_of

# Findings on why the device waits. The rest are on what it does.
_ON_WAITING = frozenset(
    {
        *("graphs_lost", "graphs_gained", "new_sync", "sync_removed", "data_loading", "data_loading_faster"),
        *("host_overhead", "host_faster", "recompiled", "fewer_compilations", "gc_pauses", "fewer_gc_pauses"),
        *("allocator_churn", "less_allocator_churn", "device_gaps", "fewer_device_gaps", "late_rank"),
        *("communication_slower", "communication_faster"),
    }
)
_IN_COLLECTIVES = ("communication", "waiting_for_rank")  # reasons for a change of wall time
_KEPT_COMPARISONS = 8  # each holds two snapshots in memory, and adds its page to the history's
_RESCALED = (
    "The versions ran different mixes of step kinds. Only like steps are compared, "
    "and earlier times are scaled to the latest mix."
)


def _largest_cause(result: Comparison, delta_us: float | None, **where: str) -> Cause | None:
    for cause in result.causes:
        is_there = all(getattr(cause, key) == name for key, name in where.items())
        if is_there and cause.kind != "remainder" and (cause.delta_us or 0) * (delta_us or 0) > 0:
            return cause
    return None


def _step_change(key: Key, point: int, figures: Change, cause: Cause | None) -> StepChange:
    return StepChange(
        point=point,
        scope=key[0],
        name=key[1],
        path=cause.path if cause else None,
        op=cause.op if cause else None,
        **figures.model_dump(include=set(Change.model_fields)),
    )


def _may_be_waiting(check: Check, result: Comparison) -> bool:
    """Unproven, and over its limit only by communication, which is too noisy for that to mean anything."""
    if check.verdict == "fail" or check.topic is Topic.COMPUTE:
        return False
    if check.topic is Topic.METRIC:
        return True
    causes = [cause for cause in result.wall_causes if cause.phase == check.phase]
    whole_us = sum(cause.delta_us for cause in causes)
    if not whole_us:
        return False
    others = 1 - sum(cause.delta_us for cause in causes if cause.reason in _IN_COLLECTIVES) / whole_us
    return others * abs(check.delta_us or 0) <= (check.limit_us or 0)


def _firing(key: Key, forward: Comparison, backward: Comparison) -> Check | None:
    """The most severe check that does not pass, with its figures from the older version to the newer."""
    topics = (Topic.COMPUTE,) if key[0] == "phase" else (Topic.WALL, Topic.METRIC)
    turned = [check.model_copy(update=change(check.new_us, check.base_us)) for check in backward.checks]
    checks = [
        check
        for check in forward.checks + turned
        if check.phase == key[1] and check.topic in topics and check.verdict != "pass"
    ]
    # A doubt about a change that is within its limit is no step change.
    checks = [check for check in checks if abs(check.delta_us or 0) > (check.limit_us or 0)]
    checks = [check for check in checks if not _may_be_waiting(check, forward)]
    return max(checks, key=lambda check: SEVERITY.index(check.verdict), default=None)


def _finding(result: Comparison, key: Key, delta_us: float) -> Finding | None:
    alike = [each for each in result.findings if each.phase == key[1] and each.cost_us * delta_us > 0]
    on_waiting = [each for each in alike if each.code in _ON_WAITING]
    if key[0] == "wall":
        return next(iter(on_waiting + alike), None)
    return next((each for each in alike if each not in on_waiting), None)


def _phase_moves(
    result: Comparison, backward: Comparison, point: int, counts: bool
) -> Iterator[tuple[Key, Move]]:
    for phase in result.phases:
        rows: dict[Key, Change] = {("phase", phase.name): phase.compute, ("wall", phase.name): phase.wall}
        for key, row in rows.items():
            if row.new_us is None:
                continue
            check = _firing(key, result, backward) if counts else None
            if key[0] == "wall":
                # Where a few steps stall, the check has means, and the trend's medians show nothing.
                listed = _step_change(key, point, check if check and check.topic is Topic.WALL else row, None)
            else:
                listed = _step_change(key, point, row, _largest_cause(result, row.delta_us, phase=phase.name))
            if check:
                listed.unproven = check.verdict != "fail"
                listed.finding = _finding(result, key, check.delta_us or 0)
            yield key, Move(point, row, row.base_us or 0, counts, listed, fires=check is not None)


def _category_moves(
    result: Comparison, backward: Comparison, point: int, counts: bool
) -> Iterator[tuple[Key, Move]]:
    failed = {check.topic for check in result.checks + backward.checks if check.verdict == "fail"}
    for row in result.categories:
        if row.delta_us is not None and row.name != REMAINDER:
            key: Key = ("category", row.name)
            listed = _step_change(key, point, row, _largest_cause(result, row.delta_us, category=row.name))
            fires = key == COMMUNICATION and Topic.METRIC in failed
            yield key, Move(point, row, result.total.base_us or 0, counts, listed, fires)


def _obstacle(result: Comparison) -> str | None:
    """A fault of the inputs, as opposed to a change of time or of the mix of steps."""
    return next((check.message for check in result.checks if check.topic is Topic.INPUTS), None)


def study_history(
    name: str,
    versions: Iterable[tuple[Point, Snapshot | str]],
    compare: Callable[[Snapshot, Snapshot], Comparison],
) -> History:
    """`versions` come oldest first, each a snapshot or why it has none. `compare` must gate."""
    points: list[Point] = []
    moves: dict[Key, list[Move]] = {}
    counters = CounterHistory()
    left_out: list[str] = []
    before: Snapshot | None = None
    kept: dict[int, Comparison] = {}
    for point, snapshot in versions:
        if isinstance(snapshot, str):
            left_out.append(f"{point.name} is left out: {snapshot}")
            continue
        result = compare(before or snapshot, snapshot)
        if obstacle := _obstacle(result):
            result, point.restart = compare(snapshot, snapshot), obstacle
            if flaw := _obstacle(result):
                left_out.append(f"{point.name} is left out: {flaw}")
                continue
        point.measured_commit = snapshot.labels.get("commit")
        counts = before is not None and not point.restart
        backward = compare(snapshot, before) if before and counts else result
        for key, move in (
            *_phase_moves(result, backward, len(points), counts),
            *_category_moves(result, backward, len(points), counts),
        ):
            moves.setdefault(key, []).append(move)
        counters.add(len(points), result)
        kept = _largest_changes(kept | {len(points): result}) if counts else kept
        points.append(point)
        before = snapshot
    if not points:
        raise UsageError(f"no version of {name} can be used. {' '.join(left_out[-1:])}")
    warnings = [Warning(code="left_out", message=message) for message in left_out]
    history = _history(name, points, moves, counters, warnings)
    changed = {each.point for each in history.step_changes + history.wall_step_changes}
    changed |= {each.point for each in history.counter_changes}
    history.comparisons = {point: result for point, result in kept.items() if point in changed}
    return history


def _largest_changes(results: dict[int, Comparison]) -> dict[int, Comparison]:
    def size(point: int) -> tuple[bool, float]:
        result = results[point]
        changes_pct = [abs(each.delta_pct or 0) for each in (result.total, result.wall)]
        return any(finding.proven for finding in result.findings), max(changes_pct)

    return {point: results[point] for point in sorted(results, key=size)[-_KEPT_COMPARISONS:]}


def _history(
    name: str,
    points: list[Point],
    moves: dict[Key, list[Move]],
    counters: CounterHistory,
    warnings: list[Warning],
) -> History:
    steps = {key: step_changes(key, of_trend) for key, of_trend in moves.items()}
    trends = []
    for key, of_trend in moves.items():
        # Wall time that moves with a step change of kernels is listed once, but is no drift.
        causing = steps.get(("phase", key[1]), []) + steps.get(COMMUNICATION, []) if key[0] == "wall" else []
        trends.append(trend_of(key, of_trend, {move.point for move in steps[key] + causing}, points))
    trends.sort(key=lambda trend: 1 / (1 + (trend.values_us[-1] or 0)) if trend.scope == "category" else 0)
    changes = [move.step_change for of_trend in steps.values() for move in of_trend]
    changes.sort(key=lambda each: (each.point, each.scope == "category", -abs(each.delta_us or 0)))
    if any(map(is_rescaled, moves.values())):
        warnings.append(Warning(code="rescaled", message=_RESCALED))
    return History(
        schema_version=1,
        name=name,
        points=points,
        trends=[trend for trend in trends if trend.scope != "wall"],
        step_changes=[each for each in changes if each.scope != "wall"],
        wall_trends=[trend for trend in trends if trend.scope == "wall"],
        wall_step_changes=[each for each in changes if each.scope == "wall"],
        counter_trends=counters.trends(len(points)),
        counter_changes=counters.steps,
        warnings=warnings,
    )
