"""The `dkselect` command. Nothing heavy is imported until the arguments have been understood."""

import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from typing import NoReturn

from dkselect.cli.arguments import parse
from dkselect.cli.messages import Messages
from dkselect.errors import ClusterError, DataError, GateError, OptionError

_EXIT_CODES = ((OptionError, 2), (DataError, 3), (GateError, 5), (ClusterError | OSError | MemoryError, 4))
_GRACE = 5.0
"""Seconds that an interrupted run gets to cancel its tasks and tidy up."""


def main() -> NoReturn:
    messages = Messages()
    # A column's name must not fail a finished job in cron's locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with _interruptible() as signals, warnings.catch_warnings():
        warnings.showwarning = messages.warning
        try:
            arguments = parse(sys.argv[1:])

            from dkselect.cli import commands

            commands.run(arguments, messages)
            sys.stdout.flush()
            code = 0
        except (Exception, KeyboardInterrupt) as error:
            code = _explain(error, signals, messages)
    sys.exit(code)


def _explain(error: BaseException, signals: list[int], messages: Messages) -> int:
    """Tell the user what went wrong, and return the exit code."""
    # Libraries turn an interruption into errors of their own, so the signal decides and not the type.
    if signals or isinstance(error, KeyboardInterrupt):
        messages.error("Interrupted. Run the same command again to carry on.")
        return 128 + (signals[0] if signals else signal.SIGINT)
    if isinstance(error, BrokenPipeError):  # As in `dkselect show run | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    for kinds, code in _EXIT_CODES:
        if isinstance(error, kinds):
            messages.error(str(error) or type(error).__name__)
            return code
    for line in "".join(traceback.format_exception(error)).splitlines():
        messages.line(line)
    return 1


@contextmanager
def _interruptible() -> Generator[list[int], None, None]:
    """Have SIGINT and SIGTERM unwind the main thread. Yields the list of signals received."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 1:  # `timeout` and job schedulers signal a process and then its whole group.
            return
        # Outputs are safe against a kill, so a task that won't end needn't be waited for.
        deadline = threading.Timer(_GRACE, os._exit, [128 + number])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        if not received:
            for number, handler in before.items():
                signal.signal(number, handler)
