"""Progress of long work. Algorithms report here; the terminal and the Prefect UI listen."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
_lock = threading.Lock()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener`, from any thread, whenever a stage starts, advances or ends."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def stage(label: str, total: int, unit: str = "bytes") -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe function that adds to the amount done."""
    current = Stage(label, total, unit)

    def advance(amount: int) -> None:
        with _lock:
            current.done += amount
        for listener in tuple(_listeners):
            listener(current)

    advance(0)
    try:
        yield advance
    finally:
        current.finished = True
        advance(0)
