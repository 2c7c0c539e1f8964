"""Reads a profiler's file, attributes it, and builds a core for each of its ranks and devices."""

import re
from pathlib import Path

from tracediff.attribute.captures import CapturedGraph, read_capture
from tracediff.attribute.selection import select_steps
from tracediff.attribute.stages import attribute
from tracediff.attribute.work import UnusableTraceError
from tracediff.base.errors import blaming
from tracediff.base.patterns import UserPattern
from tracediff.loading.inputs import find_inputs
from tracediff.loading.options import ReadOptions
from tracediff.readers.registry import read
from tracediff.readers.source import Source
from tracediff.snapshot.build import build
from tracediff.snapshot.core import Core

_RANK_IN_NAME = re.compile(r"(?:rank|tp)[-_]?(\d{1,9})", re.I)


def reduce_traces(source: Source, options: ReadOptions) -> list[Core]:
    marker = UserPattern(options.step_marker, "--step-marker") if options.step_marker is not None else None
    traces, cores = read(source), []
    if len(traces) > 1 and all(trace.rank is None for trace in traces):
        for rank, trace in enumerate(traces):
            trace.rank = rank
    with blaming(source.label, UnusableTraceError):
        for trace in traces:
            captures = _captures(Path(options.capture), trace.rank, source.jobs) if options.capture else None
            for device, work in enumerate(attribute(trace, marker, captures)):
                if options.phase or options.steps:
                    select_steps(work, options.phase, options.step_slice())
                cores.append(build(work, device, options.detail, source.jobs))
    return cores


def _captures(place: Path, rank: int | None, jobs: int) -> list[CapturedGraph]:
    """The graphs that this rank captured, or else those of the lowest rank there."""
    files = find_inputs([place])
    ranks = [int(found[1]) if (found := _RANK_IN_NAME.search(file.path.name)) else None for file in files]
    wanted = rank if rank in ranks else min((number for number in ranks if number is not None), default=None)
    graphs = []
    for file, number in zip(files, ranks, strict=True):
        if number in (wanted, None):
            with blaming(file.label, UnusableTraceError), file.passed_over_if_no_trace():
                for trace in read(Source(file.path, file.label, jobs)):
                    graphs += read_capture(trace, file.path.name)
    return graphs
