"""The one place where errors become exit codes."""

import os
import sys
from collections.abc import Callable

from tracediff.base.errors import TracediffError, system_errors
from tracediff.cli.output import tell

BAD_INPUT, INTERRUPTED, TERMINATED = 2, 130, 143


class Finished(BaseException):
    """Carries an exit code past the argument parser, which would turn some errors into code 1."""

    def __init__(self, code: int) -> None:
        self.code = code


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command. Exit code 1 means a regression, so no failure may give it."""
    try:
        with system_errors():
            return command() or 0
    except TracediffError as error:
        tell(f"error: {error}")
    except KeyboardInterrupt:
        tell("interrupted")
        return INTERRUPTED
    except MemoryError:
        tell("error: out of memory; try --jobs 1, or record fewer steps")
    except Exception as error:  # noqa: BLE001 - the error boundary
        if os.environ.get("TRACEDIFF_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        tell(f"internal error: {error!r}; please report it, with the output of a run under TRACEDIFF_DEBUG=1")
    return BAD_INPUT
