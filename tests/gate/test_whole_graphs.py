"""Nsight exports whose graph replays were traced as one span, against one another and against eager runs."""

import pytest

import tracediff
from tests.readers.built import database
from tracediff.base.terms import WHOLE_GRAPH

STRINGS = ["cudaLaunchKernel", "cudaGraphLaunch", "step", "sgemm", "flash_fwd_kernel", "ncclKernel_AllReduce"]
STRINGS += ["cast_kernel", "argmax_kernel"]
STEP = STRINGS.index("step")
EAGER = [("sgemm", 600), ("sgemm", 300), ("flash_fwd_kernel", 100)]


@pytest.fixture
def run(tmp_path):
    def load(step, *, steps=8, gap_us=0, marked=True):
        """A step is kernels by name and graphs by id, each with its microseconds."""
        kernels, graphs, calls, marks, now = [], [], [], [], 10**6
        for number in range(steps):
            began = len(calls)
            for what, time_us in step(number) if callable(step) else step:
                correlation, is_graph = len(calls) + 1, isinstance(what, int)
                calls.append((10 * correlation, 10 * correlation + 5, 1, correlation, int(is_graph)))
                row = (now, now + 1000 * time_us, correlation, 0, what if is_graph else STRINGS.index(what))
                (graphs if is_graph else kernels).append(row)
                now += 1000 * (time_us + gap_us)
            marks.append((10 * began + 9, 10 * len(calls) + 7, STEP, 1))
        path = database(
            tmp_path / f"{len(list(tmp_path.iterdir()))}.sqlite",
            StringIds=("id value", *enumerate(STRINGS)),
            CUPTI_ACTIVITY_KIND_KERNEL=("start end correlationId globalPid demangledName", *kernels),
            CUPTI_ACTIVITY_KIND_GRAPH_TRACE=("start end correlationId globalPid graphId", *graphs),
            CUPTI_ACTIVITY_KIND_RUNTIME=("start end globalTid correlationId nameId", *calls),
            NVTX_EVENTS=("start end textId globalTid", *(marks if marked else [])),
        )
        return tracediff.load(path)

    return load


def verdict(base, new, rule="5%"):
    return tracediff.compare(base, new, fail_on=rule).verdict


def test_what_a_replay_holds_is_not_counted(run):
    snapshot = run([(1, 1000)])
    counts = {counter.name: counter.value for counter in snapshot.counters}
    assert (counts["graph_launches"], counts["launches"]) == (1, 0)
    assert counts["kernels"] is counts["copies"] is counts["collectives"] is None
    assert [warning.code for warning in snapshot.warnings] == ["graph_kernels_missing"]


@pytest.mark.parametrize(
    ("time_us", "expected", "findings"), [(1020, "pass", []), (1200, "fail", ["replay_slower"])]
)
def test_replays_are_gated_on_time(run, time_us, expected, findings):
    for base, new in [([(1, 1000)], [(1, time_us)]), (EAGER, [(1, time_us)])]:
        result = tracediff.compare(run(base), run(new), fail_on="5%")
        assert (result.verdict, [finding.code for finding in result.findings]) == (expected, findings)


def buckets(small, slower=1.0):
    """Of twelve steps, so many replay a graph of 2 ms, and the others one of 5 ms."""
    return lambda number: [(1, round(2000 * slower)) if number % 12 < small else (2, round(5000 * slower))]


@pytest.mark.parametrize(
    ("small", "slower", "expected"),
    [
        ((9, 4), 1.0, "inconclusive"),
        ((4, 9), 1.0, "pass"),
        ((4, 9), 1.2, "inconclusive"),
        ((9, 4), 1.2, "fail"),
        ((9, 9), 1.2, "fail"),
        ((9, 9), 1.0, "pass"),
    ],
)
def test_another_mix_of_batch_buckets_neither_fails_nor_hides_a_slowdown(run, small, slower, expected):
    assert verdict(run(buckets(small[0]), steps=24), run(buckets(small[1], slower), steps=24)) == expected


def around(*graphs):
    return [("cast_kernel", 10), *graphs, ("argmax_kernel", 10)]


def test_unmarked_steps_must_hold_as_much_beside_their_graphs(run):
    def load(step):
        return run(step, steps=16, marked=False)

    one, slower = load(around((1, 5000))), load(around((1, 6000)))
    in_turns = load(lambda number: around((1 + number % 2, 5000)))
    now_and_then = load(lambda number: around((1, 5000), *[(2, 4000)] * (number % 4 == 1)))
    assert (verdict(one, one), verdict(one, slower)) == ("pass", "fail")
    assert verdict(one, load(around((1, 5000), (2, 800)))) == "fail"
    for base, new in ((one, in_turns), (in_turns, slower), (one, now_and_then)):
        assert verdict(base, new) == "inconclusive"


def test_a_kind_of_step_may_hide_among_the_other_side_s_replays(run):
    """Each fifth step is of another kind, and takes four times as long in its graph."""
    eager = run(lambda number: [("ncclKernel_AllReduce", 250)] if number % 5 == 4 else EAGER, steps=20)
    assert verdict(eager, run([(1, 1000)], steps=25)) == "inconclusive"
    assert verdict(run(EAGER, steps=20), run([(1, 1000)], steps=25)) == "pass"


def test_kernels_that_a_replay_may_hold_are_neither_added_nor_removed(run):
    result = tracediff.compare(run(EAGER), run([(1, 700), ("flash_fwd_kernel", 150)]), fail_on="5%")
    assert [(cause.kind, cause.delta_us) for cause in result.causes] == [("replaced", -200), ("slower", 50)]
    assert result.causes[0].kernels[0].new_kernel == WHOLE_GRAPH
    assert (result.verdict, {row.name for row in result.categories}) == ("pass", {"other", "attention"})


def test_the_gaps_and_collectives_in_a_replay_are_no_slowdown(run):
    eager = run([*EAGER, ("ncclKernel_AllReduce", 400)], gap_us=50)
    replayed = run([(1, 1550)])
    assert (verdict(eager, replayed), verdict(replayed, eager)) == ("pass", "pass")
    assert verdict(eager, replayed, "compute=5%") == verdict(replayed, eager, "compute=5%") == "inconclusive"
    assert verdict(run([(1, 1200)]), eager) == "fail"


@pytest.mark.parametrize("rule", ["category:gemm=5%", "kernel:*=5%", "communication=5%", "count:kernels=0"])
def test_no_rule_on_what_is_inside_passes(run, rule):
    for base in (EAGER, [(1, 1000)]):
        assert verdict(run(base), run([(1, 1000)]), rule) in ("inconclusive", "not_comparable")


def test_a_rule_on_a_kernel_beside_the_replay_still_fails(run):
    base, new = (run([(1, 900), ("flash_fwd_kernel", time_us)]) for time_us in (100, 200))
    assert verdict(base, new, "category:attention=5%") == "fail"


def test_without_marks_the_graphs_that_take_turns_are_one_step(run):
    training = run([(1, 300), (2, 600), (3, 100)], marked=False)
    serving = run(lambda number: [(number // 3, 1000)], steps=9, marked=False)
    assert [(each.phases[0].steps, each.phases[0].step_us) for each in (training, serving)] == [
        (8, 1000),
        (9, 1000),
    ]


def test_a_replay_that_may_be_part_of_a_step_does_not_pass(run):
    assert verdict(run(EAGER), run([(1, 900)], marked=False)) == "pass"
    assert verdict(run(EAGER), run([(1, 600)], steps=16, marked=False)) == "inconclusive"


def test_real_forward_passes_against_their_replays(corpus):
    eager, graphs = (
        tracediff.load(corpus / f"more/ten-forwards-{name}.sqlite.gz") for name in ("eager", "graphs")
    )
    result = tracediff.compare(eager, graphs, fail_on="5%")
    assert (result.verdict, round(result.wall.base_us / 1000), round(result.wall.new_us / 1000)) == (
        "pass",
        841,
        781,
    )
    assert verdict(graphs, eager) == "fail"


def test_more_small_replays_do_not_hide_that_all_got_slower(run):
    def serving(small, scale):
        return run(lambda at: [(1, 1000 * scale)] if at < small else [(2, 4000 * scale)], marked=False)

    assert verdict(serving(2, 1), serving(6, 2)) == "inconclusive"
    assert verdict(serving(2, 1), serving(2, 1)) == "pass"
