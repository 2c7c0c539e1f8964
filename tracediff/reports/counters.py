"""How every report names a counter and writes its amounts."""

from tracediff.base.units import format_amount
from tracediff.reports.document import View
from tracediff.reports.table import Value
from tracediff.snapshot.metrics import COUNTERS

LABELS = {metric.name: metric.label for metric in COUNTERS}


def amount(value: float | None, unit: str, view: View, *, signed: bool = False) -> Value:
    """A workbook keeps the number, beside a column of units."""
    if value is None or view.format == "workbook":
        return value
    return format_amount(value, unit, signed=signed)
