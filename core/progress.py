"""Progress of long work. Algorithms report here; the terminal and the Prefect UI listen."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(eq=False)
class Stage:
    """One stretch of work. `unit` is "bytes" or a plural noun."""

    label: str
    total: int
    unit: str
    done: int = 0
    finished: bool = False


Listener = Callable[[Stage], None]

_listeners: list[Listener] = []
_readers: list[Callable[[str], None]] = []
_lock = threading.Lock()
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class CancelledError(Exception):
    """Raised inside work whose run has stopped."""


@contextmanager
def cancellable() -> Iterator[threading.Event]:
    """Yield an event. Once it is set, work started in this context raises at its next report of progress."""
    event = threading.Event()
    token = _stop.set(event)
    try:
        yield event
    finally:
        _stop.reset(token)


def check_cancelled() -> None:
    """Give a loop that reports no progress a place to stop."""
    _raise_if_set(_stop.get())


def sleep(seconds: float) -> None:
    """Wait before another try, unless the run stops meanwhile."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, 0.5))


def _raise_if_set(stop: threading.Event | None) -> None:
    if stop is not None and stop.is_set():
        raise CancelledError("The run has stopped.")


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener`, from any thread, whenever a stage starts, advances or ends."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def noticing(reader: Callable[[str], None]) -> Iterator[None]:
    _readers.append(reader)
    try:
        yield
    finally:
        _readers.remove(reader)


def notice(text: str) -> None:
    """Say something that should not wait for the end of the run, as a warning does."""
    for reader in tuple(_readers):
        reader(text)


@contextmanager
def stage(label: str, total: int, unit: str = "bytes") -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe function that adds to the amount done."""
    current, stop = Stage(label, total, unit), _stop.get()

    def advance(amount: int) -> None:
        with _lock:
            current.done += amount
        for listener in tuple(_listeners):
            listener(current)
        if not current.finished:
            _raise_if_set(stop)

    try:
        advance(0)
        yield advance
    finally:
        current.finished = True
        advance(0)
