"""How inputs are read."""

import re
from dataclasses import dataclass
from pathlib import Path

from tracediff.base.errors import UsageError
from tracediff.base.terms import PHASES, Phase, Reading
from tracediff.snapshot.tables import Detail


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field is the command-line option of the same name; `reading` is `--as`."""

    capture: Path | None = None
    step_marker: str | None = None
    phase: Phase | None = None
    steps: str | None = None
    total_steps: int | None = None
    model: str | None = None
    reading: Reading | None = None
    salvage: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    detail: Detail = Detail()  # noqa: RUF009 - immutable
    model_config: Path | None = None
    tp: int | None = None

    def __post_init__(self) -> None:
        if self.phase not in (None, *PHASES):
            raise UsageError(f"--phase {self.phase}: no such phase; choose among {', '.join(PHASES)}")
        if self.reading not in (None, "ranks", "runs"):
            raise UsageError(f"--as {self.reading}: choose ranks or runs")
        for flag, number in (("--jobs", self.jobs), ("--total-steps", self.total_steps), ("--tp", self.tp)):
            if number is not None and number < 1:
                raise UsageError(f"{flag} {number}: give 1 or more")
        if self.tp is not None and self.model_config is None:
            raise UsageError(f"--tp {self.tp} splits a model's sizes over ranks; give --model-config too")
        self.step_slice()

    def step_slice(self) -> slice | None:
        if self.steps is None:
            return None
        found = re.fullmatch(r"\s*(\d{1,9})\s*(-\s*(\d{1,9})?)?\s*", self.steps)
        if not found or (found[3] and int(found[3]) < int(found[1])):
            raise UsageError(f"--steps {self.steps}: give one step such as 3, or a range such as 2-5 or 2-")
        first, last = int(found[1]), found[3] if found[2] else found[1]
        return slice(first, int(last) + 1 if last else None)
