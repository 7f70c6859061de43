"""A progress bar for any job that has run for a few seconds."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from typing import Any

from rrbayes.errors import InputError

DELAY = 2.0  # seconds, not counting those spent compiling

_uncounted = 0.0


@contextmanager
def uncounted() -> Iterator[None]:
    global _uncounted
    began = time.monotonic()
    yield
    _uncounted += time.monotonic() - began


def _clock() -> float:
    return time.monotonic() - _uncounted


class Job:
    """Any thread may `advance` it."""

    def __init__(self, label: str, unit: str, total: int | None = None) -> None:
        self.unit = unit
        self._options: dict[str, Any] = {"desc": label, "unit": f" {unit}", "total": total}
        self._outer, self._done, self._began = _running.get(), 0, _clock()
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, count: int = 1) -> None:
        if self._outer is not None:  # only the outermost job has a bar
            return self._outer.advance(count if self._outer.unit == self.unit else 0)
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif _clock() - self._began >= DELAY:
                from tqdm import tqdm

                self._bar = tqdm(initial=self._done, leave=False, miniters=0, **self._options)

    def close(self) -> None:
        with self._lock:
            self._outer = _SILENT  # workers may still report after Ctrl-C
            if self._bar is not None:
                self._bar.close()


class _Silent(Job):
    def advance(self, count: int = 1) -> None:
        pass


_running: ContextVar[Job | None] = ContextVar("job", default=None)
_SILENT = _Silent("", "")


@contextmanager
def _within(inner: Job | None) -> Iterator[None]:
    outer = _running.get()
    _running.set(inner)
    try:
        yield
    finally:
        _running.set(outer)


@contextmanager
def job(label: str, unit: str, total: int | None = None) -> Iterator[Job]:
    """A job that takes in those begun inside the block."""
    with closing(Job(label, unit, total)) as own, _within(own):
        yield own


def showing(progress: bool) -> AbstractContextManager[None]:
    """A user's choice, for every job inside the block."""
    if not isinstance(progress, bool):
        raise InputError(f"progress={progress!r} must be True or False.")
    return _within(_running.get() if progress else _SILENT)
