"""What `action.yml` runs. Its inputs come through the environment, so it is no command of the CLI."""

import os
import sys

from tracediff.cli.exits import guarded
from tracediff.cli.output import emit


def _run() -> int:
    # Imported inside the error boundary, since Python's own exit code for a failed import means a regression.
    from tracediff.integrations.github.action import Action
    from tracediff.integrations.github.runner import Runner

    return Action(Runner(os.environ), lambda text: emit(text, verbatim=True)).run()


def main() -> int:
    return guarded(_run)


if __name__ == "__main__":
    sys.exit(main())
