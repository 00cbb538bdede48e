"""Log messages and progress bars. They go to stderr, so that stdout holds only results."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from tqdm.auto import tqdm

PROGRESS_DELAY_SECONDS = 1
_is_suppressed = ContextVar("is_suppressed", default=False)
message_formatter = ContextVar[Callable[[str], str]]("message_formatter", default=str)


@contextmanager
def suppress_output() -> Iterator[None]:
    """Suppress log messages and progress bars inside the block."""
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)


def log_message(message: str) -> None:
    """Print `message` to stderr, unless output is suppressed."""
    if not _is_suppressed.get():
        print(message_formatter.get()(message), file=sys.stderr)


def track_progress[T](steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Wrap `steps` in a delayed progress bar of `total` steps; if stderr is not a TTY, only log `label`.

    BASKETLAB_PROGRESS=0 disables both, because stored notebook outputs must not depend on timing.
    """
    if _is_suppressed.get() or os.environ.get("BASKETLAB_PROGRESS") == "0":
        return steps
    if "ipykernel" not in sys.modules and not sys.stderr.isatty():
        return _log_after_delay(steps, label)
    return tqdm(steps, desc=label, total=total, leave=False, delay=PROGRESS_DELAY_SECONDS)


def _log_after_delay[T](steps: Iterable[T], label: str) -> Iterator[T]:
    deadline = time.monotonic() + PROGRESS_DELAY_SECONDS
    for step in steps:
        if time.monotonic() >= deadline:
            print(f"{label}...", file=sys.stderr, flush=True)
            deadline = math.inf
        yield step
