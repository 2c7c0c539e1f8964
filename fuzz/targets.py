"""What is fuzzed. A target takes a file; it may raise TracediffError and nothing else."""

import gzip
import json
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tracediff
from fuzz import databases, programs
from tests.builder import Builder, transformer
from tests.readers import xspace
from tests.readers.built import KERNEL_DETAILS
from tests.readers.test_ascend_traces import TRACE_VIEW
from tests.readers.test_rocprof import json_run
from tests.readers.test_tensorcast import op
from tracediff.base.files import decode_text
from tracediff.gate.rules import Rule
from tracediff.kernels import names
from tracediff.kernels.demangle import demangle
from tracediff.loading.model_config.fit import with_model
from tracediff.loading.model_config.settings import read_settings
from tracediff.project.categories import load_rules
from tracediff.project.policy import load_policy
from tracediff.query.views import with_views
from tracediff.readers import registry, source
from tracediff.snapshot import store
from tracediff.snapshot.core import Core

ANALYSED_ONE_IN = 100
DATABASES_ANALYSED_ONE_IN = 4
CONFIGS_RATED_ONE_IN = 4


class Target(NamedTuple):
    run: Callable[[Path], None]
    seeds: Callable[[Path], list[bytes]]  # given a scratch file


def _training() -> Builder:
    trace = Builder(rank=0, world_size=2)
    with trace.step("step[DECODE bs=2]"), trace.frame("model.py(3): run"):
        with trace.module("Linear"), trace.op("aten::mm", [[8, 32], [32, 4]], sequence=1) as forward:
            trace.kernel("toy_gemm", 100)
        with trace.backward("MmBackward0", 1, forward):
            trace.copy(5)
        trace.replay([("flash_fwd_kernel", 3), ("toy_gemm", 4), ("rmsnorm", 1, 9)] * 2)
    return trace


def _trace_seeds(_: Path) -> list[bytes]:
    tiny = Builder()
    tiny.kernel("toy_gemm", 100)
    halves = [{**event, "ph": phase} for event in tiny.events for phase in "BE"]
    merged = [{**event, "pid": f"[TP0{n}] {event['pid']}"} for event in tiny.events for n in (0, 1)]
    documents = [_training().document(), transformer(1, 1).document(), tiny.events, halves, merged]
    texts = [json.dumps(document, indent=indent).encode() for document in documents for indent in (None, 1)]
    return [*texts, gzip.compress(texts[4]), texts[4].decode().encode("utf-16")]


def _snapshot_text(path: Path, block_bytes: int, salvage: bool) -> str:
    source.BLOCK_BYTES = block_bytes
    return store.to_text(tracediff.load(path, tracediff.ReadOptions(salvage=salvage, jobs=1)))


def _trace(path: Path) -> None:
    """The analysis takes twenty times as long as the reader, so only some inputs go on to it."""
    lot = zlib.crc32(path.read_bytes())
    salvage = lot % 2 == 0
    source.BLOCK_BYTES = 1 << 16
    registry.read(source.Source(path, path.name, salvage=salvage))
    if lot // 2 % ANALYSED_ONE_IN == 0:
        text = _snapshot_text(path, 1 << 16, salvage)
        store.from_text(text, "snapshot")
        assert text == _snapshot_text(path, 50 + lot % 500, salvage), "block size matters"


def _analysis(path: Path) -> None:
    trace = programs.recorded(path.read_bytes()).write(path.with_name("recorded.json"))
    text = store.to_text(tracediff.load(trace, tracediff.ReadOptions(jobs=1)))
    try:
        snapshot = store.from_text(text, "snapshot")
    except tracediff.TracediffError as error:
        raise AssertionError("its own snapshot does not load") from error
    result = tracediff.compare(snapshot, snapshot, fail_on=["5%", "wall=5%", "count:*=0"])
    assert result.verdict != "fail", "it fails against itself"


def _table_seeds(path: Path) -> list[bytes]:
    simulated = op(0, "analytic", 30, simulation_shapes="[[8, 32], [32, 4]]", compute_time_s="3e-05")
    texts = [KERNEL_DETAILS, json.dumps(TRACE_VIEW), json.dumps({"traceEvents": [simulated] * 2})]
    return [*map(str.encode, texts), KERNEL_DETAILS.encode("utf-16"), json_run(path.parent).read_bytes()]


def _table(path: Path) -> None:
    """Of delimited text in several chunks, regular ones are cut in another way, with the same result."""
    size, outcomes = path.stat().st_size, []
    is_json = path.read_bytes().lstrip().startswith((b"[", b"{"))
    for block_bytes in [1 << 16] if is_json else [1 << 16, 50 + size % 200]:
        source.BLOCK_BYTES = block_bytes
        try:
            traces = registry.read(source.Source(path, path.name, salvage=size % 2 == 0))
            outcomes.append(repr(traces))
        except tracediff.TracediffError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[-1], "block size matters"


def _database(path: Path) -> None:
    """Odd numbers seldom trouble a reader, so these inputs go on to the analysis more often than others."""
    data = path.read_bytes()
    if not databases.write(data, written := path.with_name("written.db")):
        return
    registry.read(source.Source(written, written.name))
    if zlib.crc32(data) % DATABASES_ANALYSED_ONE_IN == 0:
        store.from_text(_snapshot_text(written, 1 << 16, salvage=False), "snapshot")


def _xla_seeds(_: Path) -> list[bytes]:
    mixed = xspace.training(1, marked=False, logging_us=5)
    mixed.kernel("MemcpyH2D", 0, 5, 1, memcpy_details="kind_src:pinned kind_dst:device size:64", group_id=0)
    mixed.kernel("k", 1, 6, 1, tf_op="gradient_tape/a/B:Mul", kernel_details="grid:1,2,3", group_id=0)
    mixed.kernel("CudaGraphExec:4", 2, 7, 1, call="cuGraphLaunch (CudaGraph:4)")
    mixed.stats["/device:GPU:0"] = {"device_vendor": "AMD", "core_count": 304, "memory_size": 1 << 37}
    mixed.stats["Task Environment"] = {"profile_start_time": 17 * 10**17}
    spaces = [xspace.on_cpu(), xspace.training(2), mixed]
    return [*(space.xplane() for space in spaces), spaces[0].viewer(), mixed.viewer()]


def _snapshot_seeds(path: Path) -> list[bytes]:
    traces = (_training(), transformer(1, 1), transformer(3, 3))
    return [store.to_text(tracediff.load(trace.write(path))).encode() for trace in traces]


def _snapshot(path: Path) -> None:
    new = store.from_text(decode_text(path.read_bytes()), path.name)
    base = store.from_text(path.with_name("first-seed").read_text(), "base")
    for pair in ((base, new), (new, new)):
        store.result_json(tracediff.compare(*pair, fail_on=["5%", "wall=10%", "communication=9%"]))


_POLICY = b"""fail_on = ["5%", "decode:op:aten::mm=200us", 3]
strict = true
floor = "2%"
rule = [{fail_on = "module:*Attention=10%", reason = "hot"}]
alias = [{base = "A", new = "B"}]
[[ignore]]
match = "kernel:*memcpy*"
reason = "noise"
[[device]]
name = "X1"
tflops = {bf16 = 900.0}
hbm_tb_per_s = 3.0
"""
_SETTINGS = [
    b"0" + _POLICY,
    b"0[tool.tracediff]\nfail_on = 5\ncategories = 'rules.csv'\n",
    b'1category,pattern\nattention,^my_(flash|sdpa)\\d{1,3}\n# note\nmine,"a,b[c-e]+?"\n',
    b"1sep=;\r\npattern;category;note\r\n(?i:x)*;gemm;why\r\n",
    b"2phase:decode:category:gemm=3,5 ms",
]


def _settings(path: Path) -> None:
    """The first byte chooses the parser."""
    data = path.read_bytes()
    path.write_bytes(data[1:])
    choice = sum(data[:1]) % 3
    if choice == 0:
        load_policy(path)
    elif choice == 1:
        for rule in load_rules(path):
            rule.pattern.found_in("my_flash_kernel<128>")
    else:
        str(Rule.parse(data[1:].decode(errors="surrogateescape")))


def _config_seeds(_: Path) -> list[bytes]:
    dense = {"num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    moe = {
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "n_shared_experts": 1,
    }
    mla = {
        "kv_lora_rank": 64,
        "q_lora_rank": 96,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 16,
        "v_head_dim": 32,
    }
    fp8 = {"quantization_config": {"quant_method": "fp8", "modules_to_not_convert": ["lm_head"]}}
    sliding = {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 128}
    configs = [
        dense,
        dense | moe | mla | {"first_k_dense_replace": 1},
        {"text_config": dense | sliding} | fp8,
    ]
    return [json.dumps(config).encode() for config in configs]


@cache
def _replayed_layers(folder: Path) -> Core:
    trace = Builder()
    layer = ["rmsnorm", "a_gemm", "flash_fwd_kernel", "b_gemm", "rmsnorm", "c_gemm", "act_and_mul", "d_gemm"]
    with trace.step("step[DECODE bs=2]"):
        trace.replay([(name, 50) for name in layer * 4])
    return tracediff.load(trace.write(folder / "layers.json"))


def _config(path: Path) -> None:
    core = with_model(_replayed_layers(path.parent), read_settings(path), tp=None)
    if zlib.crc32(path.read_bytes()) % CONFIGS_RATED_ONE_IN == 0:
        store.to_text(with_views(core))


_NAMES = [
    b"_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_",
    b"void cutlass::Kernel2<ns::gemm<128, (bool)1, {lambda(int)#1}>>(ns::Params) [clone .kd]",
    b"triton_poi_fused_add_12_0d1d2de",
    b"torch.ops.aten.mm.default, seq = 3",
    b"MatMulV217_MemSet at 0x7f00deadbeef",
]


def _names(path: Path) -> None:
    raw = path.read_bytes().decode(errors="replace")
    demangle(raw)
    stable = names.stable_name(raw)
    assert names.stable_name(stable) == stable, "a stable name changes again"
    names.base_name(stable)
    names.op_name(raw)
    for cached in (names.stable_name, names.base_name, names.op_name):
        cached.cache_clear()


TARGETS = {
    "trace": Target(_trace, _trace_seeds),
    "analysis": Target(_analysis, lambda _: programs.seeds()),
    "table": Target(_table, _table_seeds),
    "database": Target(_database, databases.seeds),
    "xla": Target(_trace, _xla_seeds),
    "snapshot": Target(_snapshot, _snapshot_seeds),
    "settings": Target(_settings, lambda _: _SETTINGS),
    "config": Target(_config, _config_seeds),
    "names": Target(_names, lambda _: _NAMES),
}
