import gzip
import json
import random
import subprocess
import sys

import pytest

import tracediff
from tests.readers import built
from tests.readers.built import codes, names, one, us_by_role, write
from tests.readers.xspace import Space, encoded, instruction, on_cpu, training
from tracediff.base.errors import FileError, NotATraceError
from tracediff.kernels.categories import Rules
from tracediff.readers.xla import viewer
from tracediff.readers.xla.hlo import Programs
from tracediff.readers.xla.profile import Label
from tracediff.readers.xla.scopes import origin_of
from tracediff.snapshot.store import to_text

BOTH = pytest.mark.parametrize("form", [0, 1], ids=["xplane", "json"])


def step_us(snapshot):
    """Of each module path and direction."""
    (table,) = [table for table in snapshot.tables if table.steps]
    nodes = [node for node in table.nodes if node.rows]
    return {(n.path, n.direction): sum(row.total_us for row in n.rows) / table.steps for n in nodes}


@BOTH
@pytest.mark.parametrize(
    ("marked", "source"), [(True, "annotations"), (False, "calls of a compiled function")]
)
def test_scopes_are_modules_and_hlo_ops_are_ops(tmp_path, form, marked, source):
    snapshot = tracediff.load(training(marked=marked, gpus=2).write(tmp_path)[form])
    assert (snapshot.marked_by, len(snapshot.lanes), snapshot.totals.device_us) == (source, 2, 2 * 4 * 205)
    assert step_us(snapshot) == {
        ("jit_step", "forward"): 5,
        ("jit_step/Block/mlp", "forward"): 80,
        ("jit_step/Block/mlp", "backward"): 80,
        ("jit_step/Block/norm", "forward"): 20,
        ("jit_step/Block/norm", "backward"): 20,
    }
    assert {(row.op, row.kernel, row.category) for _, _, row in snapshot.rows()} == {
        ("custom-call:dot_general", "sm90_gemm", "gemm"),
        ("loop_add_fusion", "loop_add_fusion", "elementwise"),
        ("loop_subtract_fusion", "loop_subtract_fusion", "elementwise"),
    }
    assert not snapshot.warnings


@BOTH
def test_slower_kernels_and_new_host_code_fail_and_nothing_else(tmp_path, form):
    def against_base(**changes):
        sides = [
            training(6).write(tmp_path / "base")[0],
            training(6, **changes).write(tmp_path / "new")[form],
        ]
        return tracediff.compare(*map(tracediff.load, sides), fail_on="5%")

    assert against_base().verdict == "pass"
    slower = against_base(gemm_us=50)
    assert (slower.verdict, slower.causes[0].path, slower.total.delta_us) == (
        "fail",
        "jit_step/Block/mlp",
        40,
    )
    logging = against_base(logging_us=100)
    cause = logging.wall_causes[0]
    assert (logging.verdict, cause.reason, cause.place, cause.delta_us) == (
        "fail",
        "python",
        "train.py:12 log",
        100,
    )


@pytest.mark.parametrize(
    ("hlo_op", "name", "expected"),
    [
        ("fusion.3", "jit(f)/jit(main)/transpose(jvp())/mul", ("jit_f", "fusion:mul", "backward")),
        (
            "loop_fusion.1.clone",
            "jit(f)/vmap(jvp(Net))/layers/3",
            ("jit_f/Net/layers_3", "loop_fusion", "forward"),
        ),
        ("copy.1", "params['a/b']", ("jit_f", "copy", "forward")),
        ("dot.2", "jit(f)/h/bd,df->bf/dot_general[dims=([1], [0]) to=a/b]", ("jit_f/h", "dot", "forward")),
        (
            "loop_fusion",
            "jit(f)/while/body/mlp/jit(relu)/jit(_where)",
            ("jit_f/mlp/relu", "loop_fusion", "forward"),
        ),
        (
            "dot.1",
            "jit(f)/transpose(jvp(A))/checkpoint/rematted_computation/B/dot_general",
            ("jit_f/A/B", "dot", "recompute"),
        ),
        ("command_buffer_1", "jit(f)/Net", ("jit_f/Net", "", "forward")),
        ("loop_fusion", "gradient_tape/net/dense/BiasAdd", ("jit_f/net/dense", "loop_fusion", "backward")),
    ],
)
def test_the_name_of_an_op_s_origin(hlo_op, name, expected):
    assert origin_of(Label("kernel", name=name, hlo_op=hlo_op, hlo_module="jit_f.12"), Programs()) == expected


def test_tensorflow_s_ops_and_groups(tmp_path):
    space = Space()
    for group in range(3):
        for at, node in enumerate(
            ["replica_1/net/dense_2/MatMul:MatMul", "gradient_tape/net/dense_2/Mul_1:Mul"]
        ):
            space.kernel("k", 100 * group + at, 100 * group + 10 * at + 5, 8, tf_op=node, group_id=group)
    snapshot = tracediff.load(space.write(tmp_path)[0])
    assert step_us(snapshot) == {("net/dense", "forward"): 8, ("net/dense", "backward"): 8}
    assert {(row.op, row.category) for _, _, row in snapshot.rows()} == {
        ("MatMul", "gemm"),
        ("Mul", "elementwise"),
    }


def test_a_library_s_product_counts_once_over_its_kernels(tmp_path):
    space = Space()
    config = json.dumps({"lhs_contracting_dimensions": ["0"], "lhs_batch_dimensions": []})
    call = (36, 1), (36, 2), (28, "__cublas$gemm"), (43, config)
    inputs = [instruction(1, "a", "parameter", (32, 8)), instruction(2, "b", "parameter", (32, 4))]
    space.program("jit_f(1)", [*inputs, instruction(3, "custom-call.1", "custom-call", (8, 4), *call)])
    for at, kernel in enumerate(["sm90_gemm_first", "sm90_gemm_rest"] * 2):
        space.kernel(kernel, at, 10 * at + 5, 8, hlo_op="custom-call.1", hlo_module="jit_f", program_id=1)
    rows = [row for _, _, row in tracediff.load(space.write(tmp_path)[0]).rows()]
    assert {row.inputs for row in rows} == {"bf16[1,8,32] bf16[1,32,4]"}
    assert (sum(row.op_calls for row in rows), sum(row.flops for row in rows)) == (2, 2 * 2 * 8 * 32 * 4)


def test_counters_that_need_every_op_s_shapes_stay_unknown(tmp_path):
    def counters(space):
        return {each.name: each.value for each in tracediff.load(space.write(tmp_path)[0]).counters}

    space = on_cpu()
    assert [counters(space)[name] for name in ("flops", "bytes", "ops")] == [2 * 2 * 8 * 32 * 4, None, None]
    space.host(
        "convolution.1", 385, 2, "tf_XLAEigen/1", hlo_op="convolution.1", hlo_module="jit_f", run_id=-2
    )
    assert counters(space)["flops"] is None


def test_on_a_cpu_ops_belong_to_the_step_that_dispatched_them(tmp_path):
    snapshot = tracediff.load(on_cpu().write(tmp_path)[0])
    assert (snapshot.clock, snapshot.phases[0].steps) == ("cpu", 3)
    assert step_us(snapshot) == {("jit_f/head", "forward"): 50, ("jit_f/tail", "forward"): 10}


@BOTH
def test_copies_fills_graphs_and_the_host_s_calls(tmp_path, form):
    space = Space()
    space.kernel(
        "MemcpyH2D", 0, 10, 1, memcpy_details="kind_src:pinned kind_dst:device size:64 dest:0 async:1"
    )
    space.kernel("Memset", 2, 12, 2, memset_details="kind:device num_bytes:16 async:1")
    space.kernel("CudaGraphExec:4", 4, 14, 30, call="cuGraphLaunch (CudaGraph:4)")
    space.host("cuStreamSynchronize", 6, 40, correlation_id=90)
    space.host("PjitFunction(f)", 50, 30)
    space.host("backend_compile_and_load", 51, 20)
    space.host("ParseArguments", 72, 2)
    space.host("$pjit.py:250 cache_miss", 85, 2)
    space.host("my range", 90, 2)
    space.host("ThunkExecutor::Execute", 0, 99, "tf_pjrt_thread_pool/1")
    trace = one(space.write(tmp_path)[form])
    assert names(trace) == [
        "Memcpy HtoD (Pinned -> Device)",
        "Memset (Device)",
        "(graph launch without its kernels)",
    ]
    assert (us_by_role(trace), list(trace.events.size_bytes)) == (
        {"copy": 1, "fill": 2, "kernel": 30},
        [64, 16, -1],
    )
    calls = dict.fromkeys(["cuStreamSynchronize", "jit(f)", "backend_compile_and_load"], "CALL")
    assert (built.ranges(trace), codes(trace)) == (
        {**calls, "my range": "ANNOTATION"},
        ["graph_kernels_missing"],
    )


def test_a_kernel_that_the_capture_lost_leaves_its_step_out(tmp_path):
    space = training()
    space.planes["/device:GPU:0"]["Stream #7(Compute)"].pop()
    snapshot = tracediff.load(space.write(tmp_path)[0])
    assert (snapshot.phases[0].steps, snapshot.lanes[0].incomplete_steps) == (3, 1)


@pytest.mark.parametrize(
    ("stats", "name"),
    [
        ({"gpu_device_name": "NVIDIA H100 80GB HBM3", "core_count": 132}, "NVIDIA H100 80GB HBM3"),
        ({"device_vendor": "AMD", "core_count": 304}, "AMD GPU (304 CUs)"),
    ],
)
def test_the_device_s_name(tmp_path, stats, name):
    space = training()
    space.stats["/device:GPU:0"] = stats
    assert one(space.write(tmp_path)[0]).device_name == name


def test_a_log_folder_s_hosts_are_ranks_and_its_captures_runs(tmp_path):
    for capture in ("2026_01_01_10_00_00", "2026_01_01_11_00_00"):
        folder = tmp_path / "plugins/profile" / capture
        for host, gemm_us in [("node10", 50), ("node9", 40)]:
            training(gemm_us=gemm_us).write(folder, host)
        write(folder / "perfetto_trace.json.gz", gzip.compress(training().viewer()))
    write(tmp_path / "events.out.tfevents.1.node9", b"\x18\0\0\0\x1a\rbrain.Event:2")
    snapshot = tracediff.load(tmp_path)
    lanes = [(lane.run, lane.rank, lane.total_us) for lane in snapshot.lanes]
    assert lanes == [(0, 0, 820), (0, 1, 980), (1, 0, 820), (1, 1, 980)]
    assert len(tracediff.load(sorted(folder.iterdir())).lanes) == 2
    assert "node9" not in to_text(snapshot)


def test_a_profile_that_lost_events_cannot_pass(tmp_path, monkeypatch):
    space = training()
    space.more = [(3, "Detected GPU events dropped on node")]
    monkeypatch.setattr(viewer, "MAX_EVENTS", 50)
    for path in space.write(tmp_path):
        trace = one(path)
        assert (trace.salvaged, codes(trace)) == (True, ["events_dropped"])


@BOTH
def test_a_gpu_that_only_copies_is_no_rank(tmp_path, form):
    space = Space()
    for number, began in enumerate(range(100, 1100, 250)):
        space.host("train", began, 250, step_num=number)
        space.kernel("MemcpyP2P", began + 1, began + 5, 30, gpu=0)
        space.kernel("sm90_gemm", began + 3, began + 40, 200, gpu=1)
    snapshot = tracediff.load(space.write(tmp_path)[form])
    (series,) = (series for lane in snapshot.lanes for series in lane.series)
    assert series.device_us == [230] * 4


def test_two_groups_that_became_one_are_no_slowdown(tmp_path):
    def load(name, groups):
        space, now = Space(), 100
        for number, kernels in enumerate(groups * 8):
            for op, time_us in kernels:
                space.kernel(f"{op}_kernel", now, now + 2, time_us, tf_op=f"net/{op}:{op}", group_id=number)
                now += time_us + 3
        return tracediff.load(space.write(tmp_path / name)[0])

    gradients, update = [("MatMul", 4000)], [("ResourceApplyAdam", 1000)]
    apart = load("apart", [gradients, update])
    for name, kernels, verdict in (("same", gradients, "inconclusive"), ("slow", [("MatMul", 5000)], "fail")):
        assert tracediff.compare(apart, load(name, [kernels + update]), fail_on="5%").verdict == verdict


def two_products_on_a_cpu(time_us, second_after_us):
    space = Space()
    axes = 30, encoded((1, 1), (2, 0))
    fused = [instruction(1, "a", "parameter", (8, 32)), instruction(2, "b", "parameter", (32, 4))]
    fused.append(instruction(3, "dot.1", "dot", (8, 4), (36, 1), (36, 2), axes, origin="jit(f)/dot_general"))
    main = [instruction(4 + n, f"ynn_fusion.{n}", "fusion", (8, 4), (38, 0)) for n in (0, 1)]
    space.program("jit_f(7)", fused, main)
    for run in range(6):
        began = 100 + run * (time_us + second_after_us + 10)
        space.host("eval", began, time_us + second_after_us + 5, step_num=run)
        space.host("PjitFunction(f)", began + 1, 2)
        for n in (0, 1):
            stats = {"hlo_op": f"ynn_fusion.{n}", "hlo_module": "jit_f", "program_id": 7, "run_id": -run}
            space.host(
                f"ynn_fusion.{n}", began + 3 + n * second_after_us, time_us, f"tf_XLAEigen/{n}", **stats
            )
    return space


@pytest.mark.parametrize(("new", "form"), [((1300, 0), 0), ((1300, 0), 1), ((1000, 1400), 0)])
def test_a_busy_cpu_fails_nothing_in_either_file(tmp_path, new, form):
    """Its ops are slower, or no longer run side by side."""
    base = two_products_on_a_cpu(1000, 0).write(tmp_path / "base")[0]
    result = tracediff.compare(base, two_products_on_a_cpu(*new).write(tmp_path / "new")[form], fail_on="5%")
    assert result.verdict == "inconclusive" and "suspect the machine" in result.headline


def test_a_device_that_lost_its_name_does_not_vanish_unseen(tmp_path):
    trace = one(write(tmp_path / "t.json", training(gpus=2).viewer().replace(b"/device:GPU:1", b"")))
    assert (trace.salvaged, codes(trace)) == (True, ["events_dropped"])


@pytest.mark.parametrize(
    ("kernel", "category"),
    [
        ("loop_convert_fusion", "elementwise"),
        ("loop_select_fusion", "elementwise"),
        ("broadcast_divide_fusion", "elementwise"),
        ("wrapped_compare", "elementwise"),
        ("wrapped_broadcast", "memory"),
        ("input_transpose_fusion", "memory"),
        ("input_reduce_fusion", "reduction"),
        ("gemm_fusion_dot_general", "gemm"),
        ("dot_general", "gemm"),
        ("tensorflow::functor::FillPhiloxRandomKernelLaunch", "elementwise"),
        ("ynn_fusion", "other"),
    ],
)
def test_the_categories_of_generated_kernels(kernel, category):
    assert Rules().category(kernel) == category


@BOTH
def test_a_profile_without_readable_work_says_why(tmp_path, form):
    space = Space()
    space.host("PjitFunction(f)", 0, 5)
    with pytest.raises(FileError, match="without GPU kernels"):
        one(space.write(tmp_path)[form])
    space.add("/device:TPU:0", "XLA Ops", "fusion.1", 0, 5)
    with pytest.raises(FileError, match=r"a device that tracediff does not read \(TPU\)"):
        one(space.write(tmp_path)[form])


def test_a_file_that_is_cut_is_refused_and_never_passed_over(tmp_path):
    whole = training().xplane()
    for size in random.Random(0).sample(range(30, len(whole)), 30):
        with pytest.raises(FileError, match=r"truncated or damaged|without GPU kernels") as raised:
            one(write(tmp_path / "cut", whole[:size]), salvage=True)
        assert not isinstance(raised.value, NotATraceError)


def test_protobuf_is_imported_only_for_an_xplane_file(tmp_path):
    code = (
        "import sys, tracediff.cli.main; tracediff.load(sys.argv[1]); print('google.protobuf' in sys.modules)"
    )
    paths = training().write(tmp_path)
    assert [subprocess.check_output([sys.executable, "-c", code, path]) for path in paths] == [
        b"True\n",
        b"False\n",
    ]


def test_real_profiles_give_their_figures(corpus):
    expected = json.loads((corpus / "more/expected.json").read_text())
    profiles = {name: figures for name, figures in expected.items() if ".xplane." in name}
    assert profiles
    for name, figures in profiles.items():
        snapshot = tracediff.load(corpus / "more" / name)
        assert {key: getattr(snapshot.totals, key) for key in figures} == figures, name
        other_us = sum(row.total_us for _, _, row in snapshot.rows() if row.category == "other")
        assert other_us <= 0.02 * figures["device_us"], name
