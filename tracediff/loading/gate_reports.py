"""Finds and reads the reports that a summary is made of."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from tracediff.base.errors import FileError
from tracediff.base.units import format_time
from tracediff.diff.model import Change
from tracediff.diff.terms import change
from tracediff.gate.model import Verdict, exit_code
from tracediff.loading.inputs import stem
from tracediff.loading.reduce import read_document
from tracediff.readers.source import Source
from tracediff.snapshot.core import Warning
from tracediff.snapshot.records import Model
from tracediff.snapshot.store import field_path, parse_json
from tracediff.studies.summary import NO_RESULT, GateResult, missing

# Notices that a reviewer must see even on a pass.
REWRITES = (
    *("baseline_changed", "policy_changed", "no_checkout"),
    *("same_code", "no_change", "command_changed", "base_ahead", "several_runs", "noisy_runs"),
)
_ACTION_REPORT, _ARTIFACT_PREFIX = "report.json", "tracediff-"
_LARGEST_MATRIX = 1024  # GitHub allows 256 jobs
_REMEDY = "name what `compare` or `check` wrote with -o REPORT.json"


class MatrixJob(Model):
    name: str
    index: int = Field(ge=0)
    total: int = Field(ge=1, le=_LARGEST_MATRIX)


class GateRecord(Model):
    """What the Action leaves beside its reports. It has the gate's name, and is there after an error too."""

    schema_version: Literal[1]
    gate: GateResult
    job: MatrixJob | None = None
    run_id: str | None = None  # of the workflow's run, which its attempts share


class Report(NamedTuple):
    path: Path
    gate: GateResult
    job: MatrixJob | None = None
    is_record: bool = False
    run_id: str | None = None


class _Device(Model):
    name: str


class _Side(Model):
    device: _Device


class _Check(Model):
    advice: str | None = None


class _Finding(Model):
    message: str
    worse: bool = True


class _Cause(Model):
    kind: str
    path: str
    op: str | None = None
    delta_us: float | None = None


class _Comparison(Model):
    """The keys that a summary needs, so that a report of an older or a newer version is read too."""

    schema_version: Literal[1]
    verdict: Verdict | None
    exit_code: int
    headline: str
    new: _Side
    total: Change
    wall: Change | None = None
    checks: list[_Check] = []
    findings: list[_Finding] = []
    causes: list[_Cause] = []
    notices: list[Warning] = []


class _NoReportError(FileError):
    """A sound file of another kind. Inside a folder it is passed over."""


def _cause(report: _Comparison) -> str | None:
    for finding in report.findings:
        if finding.worse:
            return finding.message
    for cause in report.causes:
        if cause.kind != "remainder" and cause.delta_us and cause.delta_us > 0:
            place = f"{cause.op} in {cause.path}" if cause.op else cause.path
            return f"The largest cause is {place}, at {format_time(cause.delta_us, signed=True)} a step."
    return None


def gate_result(name: str, comparison: Any) -> GateResult:
    """Of a comparison, or of its JSON."""
    report = _Comparison.model_validate(comparison, from_attributes=True)
    return GateResult.model_validate(
        {
            "name": name,
            "verdict": report.verdict or "not_gated",
            "exit_code": exit_code(report.verdict, strict=report.exit_code == 1),
            "headline": report.headline,
            "device": report.new.device.name,
            "wall": report.wall or change(None, None),
            "total": report.total,
            "cause": _cause(report),
            "advice": report.checks[0].advice if report.checks else None,
            "notices": [notice.message for notice in report.notices if notice.code in REWRITES],
        }
    )


def _parsed(path: Path) -> Report:
    """A comparison has no name of its own, and is left without one."""
    label = str(path)
    source = Source(path, label)
    if b'"traceEvents"' in source.head:
        raise _NoReportError(label, "is a trace, not a comparison", _REMEDY)
    try:
        content = parse_json(read_document(source), label)
    except FileError as error:
        raise FileError(label, error.cause, "run its gate again") from error
    keys = content.keys() if isinstance(content, dict) else set()
    try:
        if {"schema_version", "gate"} <= keys:
            record = GateRecord.model_validate(content)
            return Report(path, record.gate, record.job, is_record=True, run_id=record.run_id)
        if "verdict" in keys and "gates" not in keys:
            return Report(path, gate_result("", content))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"is no valid report: {field_path(problem['loc'])}: {problem['msg']}"
        raise FileError(label, cause, "run its gate again, with this version of tracediff") from error
    raise _NoReportError(label, "is no comparison", _REMEDY)


def _read(path: Path, *, listed: bool) -> Report | None:
    """One bad report must not hide the others, and must not vanish either."""
    if not os.path.lexists(path):
        return Report(path, missing("", f"Its report never came: there is no {path}."))
    try:
        return _parsed(path)
    except FileError as error:
        if listed and isinstance(error, _NoReportError):
            return None
        return Report(path, GateResult(name="", verdict="error", exit_code=NO_RESULT, headline=f"{error}."))


def _files(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each with whether it was found in a folder."""
    for path in paths:
        if path.is_dir():
            inside = (file for file in sorted(path.rglob("*.json")) if file.is_file())
            yield from ((file, True) for file in inside if not file.name.endswith(".snapshot.json"))
        else:
            yield path, False


def _short_name(path: Path) -> str:
    if path.name == _ACTION_REPORT and path.parent.name:
        return path.parent.name.removeprefix(_ARTIFACT_PREFIX)
    return stem(path)


def _named(reports: list[Report]) -> list[Report]:
    """By the file, and where files share a name, by its folder too."""
    unnamed = [report for report in reports if not report.is_record]
    names = {report.path: _short_name(report.path) for report in unnamed}
    for longer in (lambda path: f"{path.parent.name}/{stem(path)}".lstrip("/"), str):
        uses = Counter(names.values())
        names = {path: longer(path) if uses[name] > 1 else name for path, name in names.items()}
    for report in unnamed:
        report.gate.name = names[report.path]
    return reports


def read_reports(paths: Sequence[Path]) -> list[Report]:
    """Comparisons and the Action's records, as files or anywhere in folders."""
    files = {os.path.realpath(file): (file, listed) for file, listed in _files(paths)}
    reports = list(filter(None, (_read(file, listed=listed) for file, listed in files.values())))
    found = [report.path.parent.resolve() for report in reports]
    for folder in dict.fromkeys(path for path in paths if path.is_dir()):
        if found and not any(path.is_relative_to(folder.resolve()) for path in found):
            reports.append(Report(folder, missing("", f"Its report never came: there is none in {folder}.")))
    # A record stands for the comparison that the Action wrote beside it.
    recorded = {report.path.with_name(_ACTION_REPORT) for report in reports if report.is_record}
    return _named([report for report in reports if report.is_record or report.path not in recorded])
