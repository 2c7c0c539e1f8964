"""A device's peak rates, and which of them limits a piece of work."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tracediff.base.terms import Bound, Vendor
from tracediff.kernels.data import read_toml

_VENDOR_WORDS: tuple[tuple[Vendor, str], ...] = (
    ("ascend", r"ascend\w*|atlas|910[abc]\d?|310p\d?"),
    ("nvidia", r"nvidia|tesla|geforce|quadro|titan|rtx|gtx"),
    ("cpu", r"cpu|xeon|epyc"),
    ("amd", r"amd|radeon|instinct|gfx[0-9a-f]+|mi\d{2,3}[a-z]?"),
    # Other makers number their parts as NVIDIA does, so a bare number comes last.
    ("unknown", r"intel|arc"),
    ("nvidia", r"g?[abhlpv][1-9]\d{1,2}[gs]?|t4|l4"),
)
_GENERIC_AMD = re.compile(r"amd (gpu|radeon graphics)( (\d{1,4}) cus)?")
_PARTITIONS = (2, 4, 8)
_STREAMING = frozenset(
    {"normalization", "quantization", "embedding", "elementwise", "reduction", "optimizer"}
)


@dataclass(frozen=True)
class Peaks:
    name: str
    tflops: Mapping[str, float]  # dense, by dtype
    hbm_tb_per_s: float | None

    def matrix_tflops(self, dtype: str) -> float | None:
        """A trace does not say whether fp32 matrix work ran as tf32, so the higher peak applies."""
        if dtype == "fp32" and "tf32" in self.tflops:
            return self.tflops["tf32"]
        return self.tflops.get(dtype)


class _Device(NamedTuple):
    peaks: Peaks
    match: tuple[frozenset[str], ...]
    unless: frozenset[str]
    compute_units: int | None
    memory_gib: int | None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


@cache
def known_devices() -> tuple[_Device, ...]:
    return tuple(
        _Device(
            Peaks(
                table["name"],
                {dtype: float(rate) for dtype, rate in table["tflops"].items()},
                table.get("hbm_tb_per_s"),
            ),
            tuple(frozenset(_words(entry)) for entry in table["match"]),
            frozenset(word.lower() for word in table.get("unless", ())),
            table.get("compute_units"),
            table.get("memory_gib"),
        )
        for table in read_toml("peaks.toml")["device"]
    )


def find_peaks(
    device_name: str,
    compute_units: int | None = None,
    extra: Sequence[Peaks] = (),
    memory_gib: int | None = None,
) -> Peaks | None:
    """An entry of `extra` applies if every word of its name is a word of the device's."""
    ordered = _words(device_name)
    words = frozenset(ordered)
    for peaks in extra:
        wanted = frozenset(_words(peaks.name))
        if wanted and wanted <= words:
            return peaks
    if generic := _GENERIC_AMD.fullmatch(" ".join(ordered)):
        return _shared_by_parts_with(int(generic[3]) if generic[3] else compute_units, memory_gib)
    # A MIG slice or a compute partition has a fraction of the rates of the part it is named after.
    if "mig" in words:
        return None
    named = [
        device
        for device in known_devices()
        if any(entry <= words for entry in device.match) and not device.unless & words
    ]
    if not named:
        return None
    # ROCm can name two parts at once: "AMD Instinct MI250X/MI250".
    device = next(
        (device for device in named if compute_units and device.compute_units == compute_units), named[0]
    )
    if compute_units and device.compute_units in [compute_units * parts for parts in _PARTITIONS]:
        return None
    return device.peaks


def _shared_by_parts_with(compute_units: int | None, memory_gib: int | None) -> Peaks | None:
    alike = [device for device in known_devices() if compute_units and device.compute_units == compute_units]
    same_memory = [device for device in alike if memory_gib and device.memory_gib == memory_gib]
    parts = [device.peaks for device in same_memory or alike]
    if not parts:
        return None
    tflops = {
        dtype: rate
        for dtype, rate in parts[0].tflops.items()
        if all(part.tflops.get(dtype) == rate for part in parts)
    }
    bandwidths = {part.hbm_tb_per_s for part in parts}
    bandwidth = bandwidths.pop() if len(bandwidths) == 1 else None
    return Peaks(" or ".join(part.name for part in parts), tflops, bandwidth)


def vendor_of(device_name: str) -> Vendor:
    words = _words(device_name)
    for vendor, pattern in _VENDOR_WORDS:
        if any(re.fullmatch(pattern, word) for word in words):
            return vendor
    return "unknown"


def bound_of(
    category: str, flops: float | None, size_bytes: float | None, dtype: str, peaks: Peaks | None
) -> Bound:
    """The roofline: the unit that would take longer at its peak. It ignores the measured time."""
    if category == "communication":
        return "communication"
    if category == "memory":
        return "memory"
    if not flops:
        # These do a few operations a byte, far below any accelerator's balance point.
        return "memory" if category in _STREAMING else "unknown"
    if peaks is None or not peaks.hbm_tb_per_s or not size_bytes:
        return "unknown"
    on_vector_units = category in _STREAMING
    peak = peaks.tflops.get("fp32") if on_vector_units else peaks.matrix_tflops(dtype)
    if not peak:
        return "unknown"
    if flops / peak <= size_bytes / peaks.hbm_tb_per_s:
        return "memory"
    return "vector" if on_vector_units else "matrix"
