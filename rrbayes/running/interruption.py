"""Keeping long jobs open to Ctrl-C. A compiled call cannot be stopped, so each is kept short."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from rrbayes.running.progress import Job

T = TypeVar("T")

CALL_SECONDS = 0.25

_worker = threading.local()


class Pace:
    """How many `steps` of a resumable loop fit into one call. No result may depend on it."""

    def __init__(self, steps: float) -> None:
        self.steps, self._last = max(int(steps), 1), time.monotonic()

    def took(self, steps: int) -> None:
        now = time.monotonic()
        self.steps = min(max(int(steps * CALL_SECONDS / (now - self._last + 1e-4)), 1), 2**30)
        self._last = now

    def spans(self, count: int, progress: Job) -> Iterator[tuple[int, int]]:
        """The first and the stop of each call, for a loop of `count` steps."""
        first = 0
        while first < count:
            yield first, (stop := min(first + self.steps, count))
            self.took(stop - first)
            progress.advance(stop - first)
            first = stop


def in_threads(
    function: Callable[..., T], *arguments: Iterable[Any], workers: int | None = None
) -> list[T]:
    """`map` on threads. After Ctrl-C or an error, each stops at its next compiled call."""
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "flag", abandoned))
    try:
        return list(pool.map(function, *arguments))
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def stop_if_abandoned() -> None:
    if (flag := getattr(_worker, "flag", None)) is not None and flag.is_set():
        raise CancelledError
