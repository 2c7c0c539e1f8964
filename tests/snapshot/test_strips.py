from tests.builder import Builder, transformer


def strip_of(snapshot):
    return snapshot.lanes[0].series[0].strip


def spelled(track):
    """The name and the fill of each slice."""
    names = [track.names[ord(main) - ord("a")] if main != " " else None for main in track.mains]
    return list(zip(names, map(int, track.fills), strict=True))


def test_a_strip_has_the_streams_and_the_reasons_in_their_places(snap):
    trace = Builder(tick=0.001)
    for _ in range(3):
        with trace.step():
            with trace.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                trace.idle(500)
            trace.kernel("flash_fwd_kernel", 500, stream=9, wait=False)
            trace.kernel("toy_gemm", 1500)
    strip = strip_of(snap(trace))
    main, side = map(spelled, strip.streams)
    assert round(strip.wall_us) == 2000
    assert main == [(None, 0)] * 50 + [("gemm", 9)] * 150
    assert side == [(None, 0)] * 50 + [("attention", 9)] * 50 + [(None, 0)] * 100
    assert spelled(strip.idle) == [("data_loading", 9)] * 50 + [(None, 0)] * 150


def test_the_reasons_of_one_gap_are_drawn_in_the_order_in_which_they_came(snap):
    for calls, reasons in (
        (["cudaMalloc", "cuModuleLoadData"], ["allocator", "compile"]),
        (["cuModuleLoadData", "cudaMalloc"], ["compile", "allocator"]),
    ):
        trace = Builder(tick=0.001)
        with trace.step():
            for call in calls:
                trace.call(call, 500)
            trace.kernel("toy_gemm", 1000)
        first, second = ([(reason, 9)] * 50 for reason in reasons)
        assert spelled(strip_of(snap(trace)).idle)[:100] == first + second


def test_kernels_shorter_than_a_slice_fill_their_share_of_it(snap):
    trace = Builder(tick=0.001)
    with trace.step():
        for _ in range(400):
            trace.python("prepare", 20)
            trace.kernel("toy_gemm", 10)
    strip = strip_of(snap(trace))
    assert set(spelled(strip.streams[0])) == {("gemm", 3)}
    assert set(spelled(strip.idle)) == {("python", 6)}


def test_the_strip_is_of_the_median_step_after_the_first(snap):
    strip = strip_of(snap(transformer(scale=[2.0, 9.0, 1.0, 3.0], tick=0.001)))
    assert round(strip.wall_us) == 3 * 2140


def test_further_streams_share_the_last_track(snap):
    trace = Builder()
    with trace.step():
        for stream in range(8):
            trace.kernel("toy_gemm", 100 + stream, stream=stream)
    assert len(strip_of(snap(trace)).streams) == 4


def test_a_layer_s_kernel_knows_why_the_device_waited_for_it(snap):
    trace = Builder()
    with trace.step(), trace.module("Model"):
        for _ in range(3):
            with trace.module("Block"):
                trace.kernel("rmsnorm_kernel", 20)
                trace.call("cudaMalloc", 80)
                trace.kernel("toy_gemm", 100)
    (block,) = snap(trace).tables[0].blocks
    assert block.sequences[0].kernels[1].gap_reason == "allocator"
