"""The many valid ways in which Kineto traces are written."""

import json

import pytest

import tracediff
from tests.builder import Builder, transformer
from tests.readers.built import codes, launch_times, names, one, ranges, traces, write
from tracediff.base.errors import NotATraceError
from tracediff.readers.chrome.shapes import run_decoder
from tracediff.snapshot.store import to_text


def span(cat, name, ts=10, dur=1, pid=0, tid=7, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


@pytest.fixture
def saved(tmp_path):
    return lambda document: write(tmp_path / "t.json", json.dumps(document))


def as_text(event):
    quoted = {key: str(event[key]) for key in ("pid", "tid", "ts", "dur")}
    args = {key: str(value) if isinstance(value, int) else value for key, value in event["args"].items()}
    return [{**event, **quoted, "args": args}]


def as_floats(event):
    return [{**event, "pid": float(event["pid"]), "tid": float(event["tid"])}]


def as_halves(event):
    end = {"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": round(event["ts"] + event["dur"], 3)}
    begin = {key: value for key, value in event.items() if key != "dur"}
    return [{**begin, "ph": "B", "args": {"other": 1}}, {**end, "args": event["args"]}]


def as_in_2021(event):
    old = {"kernel": "Kernel", "cuda_runtime": "Runtime", "cpu_op": "Operator", "user_annotation": "Operator"}
    args = {key.replace("Dims", "dims"): value for key, value in event["args"].items()}
    tid = f"stream {event['tid']}" if event["cat"] == "kernel" else str(event["tid"])
    return [{**event, "cat": old.get(event["cat"], event["cat"]), "tid": tid, "args": args}]


def through_the_driver(event):
    is_launch = event["cat"] == "cuda_runtime"
    return [{**event, "cat": "cuda_driver", "name": "cuLaunchKernelEx"} if is_launch else event]


def with_null_args(event):
    return [{**event, "args": event["args"] or None}]


def with_huge_ids(event):
    args = {key: value + 2**70 if key == "correlation" else value for key, value in event["args"].items()}
    return [{**event, "args": args}]


def with_named_processes(event):
    return [{**event, "pid": f"process {event['pid']}"}]


@pytest.mark.parametrize(
    "respell",
    [
        as_text,
        as_floats,
        as_halves,
        as_in_2021,
        through_the_driver,
        with_null_args,
        with_huge_ids,
        with_named_processes,
    ],
)
def test_another_spelling_gives_the_same_snapshot(saved, respell):
    document = transformer(2, 2).document()
    expected = to_text(tracediff.load(saved(document)))
    document["traceEvents"] = [new for event in document["traceEvents"] for new in respell(event)]
    assert to_text(tracediff.load(saved(document))) == expected


def test_a_bare_array(saved):
    assert tracediff.load(saved(transformer().events)).totals.device_us == 5 * 2140


def test_metadata_may_follow_the_events(saved):
    built = transformer(1, 1, rank=3, world_size=8)
    trace = one(saved({"traceEvents": built.events, **built.metadata}))
    assert (trace.device_name, trace.rank, trace.world_size) == ("NVIDIA H100 80GB HBM3", 3, 8)


def test_names_and_metadata_may_look_like_the_file_itself(saved):
    odd = ['a},{"ph":"X"', '"traceEvents": [', "}]}"]
    decoy = {"traceEvents": [span("kernel", "decoy")]}
    events = [span("kernel", name, inner=[decoy, decoy]) for name in odd]
    trace = one(saved({"a": odd, "b": decoy, "traceEvents": events, "c": decoy}))
    assert (names(trace), codes(trace)) == (odd, [])


@pytest.mark.parametrize(
    ("written", "ns"),
    [
        (["1712345678901234.567", "1712345678901234.001"], [1712345678901234567, 1712345678901234001]),
        (["1712345678901234.5", "1712345678901235"], [1712345678901234500, 1712345678901235000]),
        (['"1712345678901234.567"', "0.25"], [1712345678901234567, 250]),
        (["1712345678901233", "1.712345678901234567e15"], [1712345678901233000, 1712345678901234567]),
        (["8796093022207.999", "9796093022207.999"], [8796093022207999, 9796093022207999]),
        (["7889237999999.999", "-1.001"], [7889237999999999, -1001]),
        (["1712345678901233", "8796093022207.999"], [1712345678901233000, 8796093022207999]),
    ],
)
def test_times_are_exact_nanoseconds(tmp_path, written, ns):
    run_decoder.cache_clear()
    events = ",".join(f'{{"ph":"X","cat":"kernel","name":"k","ts":{ts},"dur":0.001}}' for ts in written)
    path = write(tmp_path / "t.json", f'{{"traceEvents": [{events}]}}')
    for trace in (one(path), one(path)):  # the second time, its kind of event is known
        assert (trace.events.start_ns.tolist(), trace.events.duration_ns.tolist()) == (ns, [1, 1])


def test_merged_ranks_keep_their_own_correlation_ids(saved):
    events = [
        {**event, "pid": f"[TP{rank:02}-DP01] {event['pid']}"}
        for rank, scale in ((10, 2), (2, 1))
        for event in transformer(scale=scale).events
    ]
    first, second = traces(saved(events))
    assert [(t.rank, t.events.duration_ns.sum()) for t in (first, second)] == [(0, 10700e3), (1, 21400e3)]
    snapshot = tracediff.load(saved(events))
    assert snapshot.totals.unlinked_us == 0 and 2140 <= snapshot.phases[0].step_us <= 4280


def test_a_merged_rank_that_lost_all_its_kernels_is_still_there(saved):
    events = [
        {**event, "pid": f"[TP{rank}] {event['pid']}"}
        for rank in range(3)
        for event in transformer(1, 1).events
        if rank < 2 or event["cat"] != "kernel"
    ]
    assert [(len(t.events), len(t.launches)) for t in traces(saved(events))] == [(5, 5), (5, 5), (0, 5)]


def test_processes_that_share_ids_pair_with_devices_in_order(saved):
    launches = [span("cuda_runtime", "cudaLaunchKernel", 1 + n, pid=50 + n, correlation=9) for n in (0, 1)]
    kernels = [span("kernel", "k", pid=n, correlation=9, device=n) for n in (0, 1)]
    assert launch_times(one(saved(launches + kernels))) == [1000, 2000]


def test_amd_kernels_run_on_stream_0(saved):
    trace = Builder("AMD Instinct MI300X")
    trace.run("k", 5, trace.launch("hipExtModuleLaunchKernel", stream="0x0", kernel="k"), stream=0)
    read = one(saved(trace.document()))
    assert (read.vendor, read.events.stream.tolist(), launch_times(read)) == ("amd", [0], [1000_000])


def test_waits_and_drawn_annotations_are_not_device_work(saved):
    events = [span(cat, cat) for cat in ("kernel", "cuda_sync", "gpu_user_annotation", "overhead", "Trace")]
    trace = one(saved(events))
    assert names(trace) == ["kernel"]
    assert ranges(trace) == {"gpu_user_annotation": "DEVICE_ANNOTATION", "overhead": "PROFILER"}


@pytest.mark.parametrize(
    "change",
    [
        {"ph": "B"},
        {"ph": "E"},
        {"dur": None},
        {"ts": "soon"},
        {"dur": [1]},
        {"ph": "i", "dur": None},
        {"ts": 1e300},
    ],
    ids=str,
)
def test_a_kernel_without_a_usable_time_is_kept_for_attribution_to_judge(saved, change):
    assert (one(saved([{**span("kernel", "k"), **change}])).events.duration_ns < 0).tolist() == [True]


@pytest.mark.parametrize(
    "change", [{"ph": None}, {"name": None}, {"name": 5}, {"args": [1]}, {"id": {}}], ids=str
)
def test_a_kernel_with_an_odd_field_keeps_its_time(saved, change):
    assert tracediff.load(saved([{**span("kernel", "k", dur=3), **change}])).totals.device_us == 3


def test_a_host_range_without_a_usable_time_is_left_out_with_a_warning(saved):
    trace = one(saved([span("kernel", "k"), span("cpu_op", "aten::mm", dur=-5)]))
    assert (ranges(trace), codes(trace)) == ({}, ["bad_host_times"])
    assert not trace.salvaged
    assert one(saved([span("kernel", "k"), span("user_annotation", "ProfilerStep#1", dur=-5)])).salvaged


@pytest.mark.parametrize("document", [{"a": {"traceEvents": []}}, [span("v8", "gc")], {"traceEvents": []}])
def test_other_json_is_not_a_trace(saved, document):
    with pytest.raises(NotATraceError):
        one(saved(document))
