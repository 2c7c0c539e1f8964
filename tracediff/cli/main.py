"""The entry point."""

import gc
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from tracediff.cli.exits import TERMINATED, Finished, guarded
from tracediff.loading.ahead import standing_by

# No matrix is multiplied here, and idle BLAS threads would slow start-up and be forked. Looking for plugins
# reads the metadata of every installed package.
_QUICK_START = {"OPENBLAS_NUM_THREADS": "1", "PYDANTIC_DISABLE_PLUGINS": "__all__"}
_RUN_USER_CODE = {"run", "bisect", "fusion"}  # which would inherit those variables


def run(arguments: list[str], *, at_start: bool = False) -> int:
    """The exit code of one command line. `at_start` says that this process has yet to import all."""

    def command() -> int:
        with standing_by(arguments[1:] if at_start and arguments[:1] == ["compare"] else []) as ahead:
            from tracediff.cli.application import dispatch

            return dispatch(arguments, ahead)

    return guarded(command)


def _terminate(_signal: int, _frame: FrameType | None) -> NoReturn:
    raise Finished(TERMINATED)


def _prepare_environment() -> None:
    if not _RUN_USER_CODE.intersection(sys.argv[1:2]):
        for name, value in _QUICK_START.items():
            os.environ.setdefault(name, value)


def main() -> NoReturn:
    _prepare_environment()
    gc.disable()  # a command is short and makes few cycles; collecting would be a tenth of its time
    signal.signal(signal.SIGTERM, _terminate)
    try:
        sys.exit(run(sys.argv[1:], at_start=True))
    except Finished as finished:
        sys.exit(finished.code)
    finally:
        gc.freeze()  # or Python would walk every object once more on its way out
