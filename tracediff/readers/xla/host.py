"""What the host's threads did: launches, dispatches of programs, waits, step marks and the user's code."""

import re

import numpy as np

from tracediff.readers import columns
from tracediff.readers.calls import call_kind, link
from tracediff.readers.host import is_kept_frame
from tracediff.readers.xla.profile import NO_ID, Events, Label, Profile
from tracediff.trace.activity import activity_of
from tracediff.trace.arrays import group, last_up_to, lowest, members, pick
from tracediff.trace.columns import (
    DeviceEvents,
    HostRanges,
    Interner,
    Ints,
    Launches,
    LaunchKind,
    Mask,
    joined,
)
from tracediff.trace.kinds import RangeKind

_KERNEL_LAUNCH = "(kernel launch)"
_API_CALL = re.compile(r"(cu|cuda|hip)[A-Z]\w*|Mem(cpy|set|ory)\w*")
_DISPATCH = re.compile(r"(?:PjitFunction|JaxCompiledFunction)\((.*)\)", re.DOTALL)
_FRAME = re.compile(r"\$(.{1,300}\.py):(\d{1,9}) (.*)", re.DOTALL)
_WAIT_FRAME = re.compile(r"\$\S* block_until_ready")
_TENSORFLOW_OP = re.compile(r"[^:]*:(\w+)")
_WORKER = re.compile(r"tf_|py_xla|Host Threads|collective_ops|xla-|pjrt")
# Any other range on a thread of Python's is the user's.
_OF_RUNTIME = re.compile(
    r"::|^(PJRT_|Pjit|Pmap|DevicePut|Eager|TFE_|FunctionRun|ParseArguments|Wait for |Transpose|Convert|end: )"
    r"|^(shard_args|batched_device_put|cpp_pjit|lower_|trace_to_jaxpr|tf_function|<tf\.Tensor)"
)
# A frame has only its file's name. These are JAX's and TensorFlow's, and a few of their libraries'.
_LIBRARY_FILE = re.compile(
    r"(_\w*|ad|ad_util|api|api_util|array|array_\w+|abstract_arrays|batching|compiler|config|context|core"
    r"|deprecations|dispatch|dtypes|execute|fromnumeric|functions|indexing|lax|lax_\w+|linear_util|literals"
    r"|mesh|mlir|named_sharding|numeric|ops|\w+_ops|partial_eval|pjit|polymorphic_function|prng|profiler|pxla"
    r"|reductions|sharding|sharding_\w+|slicing|source_info_util|stages|\w+_function|traceback_utils?|tree"
    r"|tree_util|ufunc_api|ufuncs|util|xla|xla_bridge|xla_client)\.py"
)
_DROPPED = -1


def _describe(label: Label) -> tuple[int, str]:
    """The kind and the name of a range, as if it were on a thread of Python's."""
    name = label.event
    if label.step_num:
        return RangeKind.ANNOTATION, f"{name.partition(' ')[0]}#step_num={label.step_num}#"
    if dispatch := _DISPATCH.fullmatch(name):
        return RangeKind.CALL, f"jit({dispatch[1]})"
    if _WAIT_FRAME.fullmatch(name):
        return RangeKind.CALL, "block_until_ready"
    if frame := _FRAME.fullmatch(name):
        spelled = "{}({}): {}".format(*frame.groups())
        is_telling = activity_of(RangeKind.FRAME, spelled) or not _LIBRARY_FILE.fullmatch(frame[1])
        return (RangeKind.FRAME, spelled) if is_telling and is_kept_frame(spelled) else (_DROPPED, "")
    if name.startswith("$") or label.hlo_op or not name:
        return _DROPPED, ""
    if op := _TENSORFLOW_OP.fullmatch(name):
        return RangeKind.CALL, op[1]
    is_call = _OF_RUNTIME.search(name) or activity_of(RangeKind.CALL, name)
    return RangeKind.CALL if is_call else RangeKind.ANNOTATION, name


class Host:
    """A thread is the number of its line."""

    def __init__(self, profile: Profile, on_host: Events, names: Interner) -> None:
        self._profile, self._names = profile, names
        self._calls = on_host.take(on_host.correlation_id != NO_ID)
        spans = on_host.take((on_host.correlation_id == NO_ID) & (on_host.duration_ns > 0))
        self.has_stacks = bool(profile.labelled(spans, lambda label: label.event.startswith("$")).any())
        self.has_marks = bool(profile.labelled(spans, lambda label: label.step_num).any())
        kind = profile.of_labels(spans, lambda label: _describe(label)[0])
        spans, kind = spans.take(kind != _DROPPED), kind[kind != _DROPPED]
        name = profile.named(spans, names, lambda label: _describe(label)[1])
        ranges = columns.host_ranges(
            spans.start_ns, spans.duration_ns, thread=spans.line, kind=kind, name=name
        )
        dispatches = ranges.take(profile.labelled(spans, lambda label: _DISPATCH.fullmatch(label.event)))
        self._dispatches = _outermost(dispatches)
        # Inside a dispatch is the runtime's own business, apart from compiling.
        compiles = profile.labelled(
            spans, lambda label: activity_of(RangeKind.CALL, label.event) == "compile"
        )
        self._ranges = ranges.take(compiles | ~_within(ranges, self._dispatches))

    def ranges(self, launches: Launches) -> HostRanges:
        """A worker's ranges are all the runtime's, and matter only if it launches."""
        ranges = self._ranges
        is_worker = np.array([bool(_WORKER.match(line.name)) for line in self._profile.lines], dtype=bool)
        is_worker[self._dispatches.thread] = False
        ranges = ranges.take(~is_worker[ranges.thread] | np.isin(ranges.thread, launches.thread))
        ranges.kind[is_worker[ranges.thread] & (ranges.kind == RangeKind.ANNOTATION)] = RangeKind.CALL
        return joined(ranges, self._dispatches)

    def link_gpu(self, events: DeviceEvents) -> tuple[Launches, HostRanges]:
        """The launches, and the other calls into the GPU's runtime."""
        calls, profile = self._calls, self._profile
        kind = profile.of_labels(calls, lambda label: _call_kind(label.event))
        name = profile.named(calls, self._names, lambda label: _call_name(label.event))
        thread = calls.line.copy()
        answered = np.isin(calls.correlation_id, events.launch)
        if len(self._dispatches):
            # Workers launch for the thread that dispatched, and ROCm puts even its own calls on another line.
            for_others = answered & ~np.isin(thread, self._dispatches.thread)
            thread[for_others] = np.bincount(self._dispatches.thread).argmax()
        if (kind == LaunchKind.GRAPH).any():
            # Launches that XLA captures into a graph have no kernel either, so only the last are lost.
            kind[~answered & (calls.start_ns < calls.start_ns[answered].max(initial=0))] = LaunchKind.OTHER
        table = columns.launches(calls.start_ns, calls.duration_ns.clip(min=0), thread, kind, name)
        return link(events, table, calls.correlation_id, list(self._names))

    def link_cpu(self, events: DeviceEvents, ops: Events) -> Launches:
        """The ops of a run are launched by the dispatch of their program."""
        dispatches = self._dispatches.take(np.argsort(self._dispatches.start_ns, kind="stable"))
        names, programs = list(self._names), Interner()
        dispatched = columns.each_distinct(lambda name: programs[_letters(names[name])], dispatches.name)
        program = self._profile.of_labels(ops, lambda label: programs[_letters(label.hlo_module)])
        run_id = np.where(ops.run_id == NO_ID, np.arange(len(ops)), ops.run_id)
        run, first = group(program, np.unique(run_id, return_inverse=True)[1])
        begin_ns, launch = lowest(run, ops.start_ns, len(first)), np.full(len(first), -1)
        for number, runs in members(program[first]):
            runs, own = runs[np.argsort(begin_ns[runs], kind="stable")], np.flatnonzero(dispatched == number)
            launch[runs] = pick(own, _in_turn(begin_ns[runs], dispatches.start_ns[own]))
        events.launch = launch[run]
        span = dispatches.start_ns, dispatches.duration_ns
        return columns.launches(*span, dispatches.thread, LaunchKind.OTHER, dispatches.name)


def _call_name(name: str) -> str:
    """CUDA's launches are named after their kernels."""
    call = _API_CALL.match(name)
    return call[0] if call else _KERNEL_LAUNCH


def _call_kind(name: str) -> int:
    call = _API_CALL.match(name)
    return call_kind(call[0]) if call else LaunchKind.KERNEL


def _letters(name: str) -> str:
    """What `jit(<lambda>)` and its program `jit__lambda` have in common."""
    return re.sub(r"[\W_]", "", name)


def _in_turn(runs_ns: Ints, dispatches_ns: Ints) -> Ints:
    """Each run's dispatch. Python may be several runs ahead, and the capture may cut off some of either."""
    latest = last_up_to(dispatches_ns, runs_ns)
    place = np.arange(len(runs_ns))
    in_turn: Ints = place + np.minimum.accumulate((latest - place)[::-1])[::-1]
    return in_turn.clip(min=-1)


def _outermost(ranges: HostRanges) -> HostRanges:
    """Sorted by thread, and then by start."""
    ranges = ranges.take(np.lexsort((-ranges.duration_ns, ranges.start_ns, ranges.thread)))
    outer = np.ones(len(ranges), dtype=bool)
    for _, rows in members(ranges.thread):
        reach_ns = np.maximum.accumulate(ranges.start_ns[rows] + ranges.duration_ns[rows])
        outer[rows[1:]] = ranges.start_ns[rows[1:]] >= reach_ns[:-1]
    return ranges.take(outer)


def _within(ranges: HostRanges, outer: HostRanges) -> Mask:
    """`outer` are from `_outermost`, and count as within themselves."""
    within = np.zeros(len(ranges), dtype=bool)
    for thread, own in members(outer.thread):
        rows = np.flatnonzero(ranges.thread == thread)
        latest = last_up_to(outer.start_ns[own], ranges.start_ns[rows])
        end_ns = pick(outer.start_ns[own] + outer.duration_ns[own], latest, np.iinfo(np.int64).min)
        within[rows] = ranges.start_ns[rows] + ranges.duration_ns[rows] <= end_ns
    return within
