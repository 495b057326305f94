"""The `graphmill` command."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from pipeline import commands
from pipeline.errors import RunError, UserError


@contextmanager
def _talking_on_stderr() -> Iterator[None]:
    """Progress, messages and whatever libraries print all go to stderr."""
    from pipeline import progress

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            progress.console.print(
                record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else "dim"
            )

    log, handler = logging.getLogger("graphmill"), Handler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        with redirect_stdout(sys.stderr), progress.shown():
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def main(argv: Sequence[str] | None = None) -> int:
    parser = commands.parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse takes no positional arguments after an option.
    if any(word.startswith("-") or "overrides" not in arguments for word in rest):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides += rest
    # Our threads and torch's do the parallel work. NumPy's own pool would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _talking_on_stderr():
            result = arguments.call(arguments)
    except (UserError, RunError, OSError) as error:
        print(f"graphmill: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError | PermissionError | NotADirectoryError) else 1
    except KeyboardInterrupt:
        print("graphmill: stopped. Run the same command again to resume.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    if arguments.json:
        print(json.dumps(result))
    else:
        from pipeline.summary import summarise

        print(summarise(getattr(arguments, "action", arguments.command), result))
    return 0 if result.get("ok", True) else 1
