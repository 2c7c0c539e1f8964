"""Kernel and op names that are the same in every run."""

import re
from collections.abc import Callable
from functools import cache

from tracediff.kernels import cpp
from tracediff.kernels.demangle import demangle, digest

MAX_LENGTH = 200
_SHORTENED = re.compile(r"~[0-9a-f]{8}$")
_TILE = re.compile(r" \[tile [\dx]{1,40}\]$")
# Composable Kernel's tile sizes come too late in its names to survive the cut. They are the first run of
# integers among the arguments: a block's threads and its M, N and K, or in ck_tile a shape's first sequence.
_CK_TILE = re.compile(
    r"ck::.*?(?<!Sequence)[<,] ?((?:64|128|256|512|1024)(?:, \d{1,4}){3})[,>]"
    r"|ck_tile::.*?Shape\w*<sequence<([\d, ]{1,40})>"
)
# Patterns that can backtrack see nothing longer, which keeps the time linear.
_MAX_WITH_COUNTER = 1000

_ADDRESS = re.compile(r"(?: at |_at_|[ @_]|\b)0x[0-9a-fA-F]{8,}")
_HASH = re.compile(r"_[0-9a-f]{32}(?:_\w*)?$|_(?=[0-9]{0,64}[a-f])[0-9a-f]{16,64}(?![0-9A-Za-z])")
_SYMBOL_SUFFIX = re.compile(r" ?\[clone [^\[\]]{0,80}\]|\.(?:kd|intern\.\w{1,64}|llvm\.\d{1,30})\b")
_COUNTED = re.compile(
    r"(?:triton_|cpp_fused|hcom_|trans_|fused_\w*_\d{10,}$|sglang_profiler::)"  # Inductor, Ascend, NNC
    r"|(?:(?:loop|input|gemm)_(?:\w*_)?)?fusion(?:_dot)?[_.]\d+$"  # XLA
    r"|\w*_kernel_\d$"  # a user's Triton kernel that Inductor compiled again
)
_TRITON_SPECIALIZATION = re.compile(r"_0[dec]{1,2}1[dec\d]*$")
_NVFUSER_IDS = re.compile(r"_f\d+_c\d+_r\d+_g\d+$")
_ASCEND_INSTANCE = re.compile(r"([A-Z](?:[A-Za-z]|[123]D)*[A-Za-z]?)(\d+)(_MemSet)?")
# After these, digits are a width, a tile, an architecture or part of a function's name.
_MEANINGFUL_DIGITS = re.compile(
    r"(?i:kernel|gemm|tile|block|dim|sm|gfx|fp|bf|int|float|atan|log|exp|stage|pass)$|^.{1,2}$|^[A-Z]+$"
)

_WRAPPER = re.compile(r"cutlass\w*::(?:Kernel\d?|device_kernel)|ck_tile::kentry\w*|(?:\w+::)?enable_sm\w+")
_SIMULATOR_OP = re.compile(
    r"(?:torch\.ops\.)?(?:(aten|prims|tensor_cast|_?c10d\w*)\.(\w+)(?:\.\w+)?|(\w+)\.(\w+)\.default)"
)
_NUMBERED_RANGE = re.compile(
    r"(?:## )?(Torch-Compiled Region|Call CompiledFxGraph|ProfilerStep(?=#)|CompiledFxGraph)\b"
)
_NVTX_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")


@cache
def stable_name(raw: str) -> str:
    """A kernel's name without return type, signature, addresses, hashes or compiler counters."""
    if raw != without_tile(raw) and _SHORTENED.search(raw[:MAX_LENGTH]):
        return raw
    return _settled(raw, _tidy_kernel)


def without_origin(op: str) -> str:
    """An HLO op without what it came from: `fusion` for `fusion:dot_general`."""
    return re.sub(r"(?<!:):\w+$", "", op)


def without_tile(stable: str) -> str:
    """The name as the first release spelled it."""
    return _TILE.sub("", stable) if stable.endswith("]") else stable


@cache
def op_name(raw: str) -> str:
    """A host op's name without addresses, hashes or compiler counters."""
    return _settled(raw, _tidy_op)


@cache
def base_name(stable: str) -> str:
    """The name without template arguments. For a generic launcher, that of the kernel it runs."""
    name = _SHORTENED.sub("", without_tile(stable))
    while _WRAPPER.fullmatch(name.partition("<")[0]):
        inner = next(filter(_is_kernel_type, cpp.split_arguments(name)), None)
        if inner is None:
            break
        name = inner
    return name.partition("<")[0] or stable


def _is_kernel_type(argument: str) -> bool:
    return re.match(r"(?!true$|false$|\w+=|(?:\w+::)?gfx\w+$)[A-Za-z_]", argument) is not None


def _settled(raw: str, tidy: Callable[[str], str]) -> str:
    """Tidies until nothing changes, since removing one suffix can uncover another."""
    if len(raw) <= MAX_LENGTH and _SHORTENED.search(raw):
        return raw
    name = raw
    for _ in range(MAX_LENGTH):
        tidied = tidy(name) or name
        if len(tidied) > MAX_LENGTH:
            suffix = f"~{digest(tidied)}"
            return tidied[: MAX_LENGTH - len(suffix)] + suffix + _tile_of(tidied)
        if tidied == name or _SHORTENED.search(tidied):
            return tidied
        name = tidied
    return name


def _tile_of(name: str) -> str:
    match = _CK_TILE.match(name)
    return f" [tile {(match[1] or match[2]).replace(', ', 'x')}]" if match else ""


def _tidy_kernel(name: str) -> str:
    # The tests before the patterns spare long template names two slow scans.
    if "." in name or "[clone" in name:
        name = _SYMBOL_SUFFIX.sub("", name)
    name = demangle(name.strip())
    if "0x" in name:
        name = _ADDRESS.sub("", name)
    if cpp.is_cpp(name) and not name.isidentifier():
        name = cpp.simplify(name)
    if len(name) > _MAX_WITH_COUNTER or "<" in name:
        return name
    return _without_ascend_counter(_without_counter(name))


def _tidy_op(name: str) -> str:
    name = _NVTX_SUFFIX.split(name, maxsplit=1)[0].strip()
    if len(name) > _MAX_WITH_COUNTER:
        return name
    if numbered := _NUMBERED_RANGE.match(name):
        return numbered[1]
    if simulated := _SIMULATOR_OP.fullmatch(name):
        return "::".join(filter(None, simulated.groups()))
    return _without_counter(_ADDRESS.sub("", name).replace("(anonymous namespace)::", ""))


def _without_counter(name: str) -> str:
    name = _NVFUSER_IDS.sub("", _TRITON_SPECIALIZATION.sub("", _HASH.sub("", name)))
    if not _COUNTED.match(name):
        return name
    while (stem := name.rstrip("0123456789")) != name and stem.endswith(("_", ".")):
        name = stem[:-1]
    return name.rstrip("_") if name.startswith(("hcom_", "fused_")) else name


def _without_ascend_counter(name: str) -> str:
    found = _ASCEND_INSTANCE.fullmatch(name)
    if found is None or name == "Relu6" or _MEANINGFUL_DIGITS.search(found[1]):
        return name
    stem, digits, helper = found.groups("")
    version = digits[0] if stem.endswith("V") else ""  # MatMulV2 and its instance MatMulV217
    return stem + version + helper
