"""Progress on stderr: bars on a terminal, and a line for each finished stage elsewhere."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from tokenmill.cli.output import console, printable, say
from tokenmill.progress import Stage, listening


def _amount(stage: Stage, seconds: float) -> str:
    if stage.unit != "bytes":
        return f"{stage.done:,}/{stage.total:,} {stage.unit}"
    return f"{stage.done / 1e6:,.1f}/{stage.total / 1e6:,.1f} MB, {stage.done / 1e6 / max(seconds, 1e-3):,.1f} MB/s"


@contextmanager
def progress_bars() -> Iterator[None]:
    screen = console(stderr=True)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=screen,
        disable=not screen.is_terminal,
        redirect_stdout=False,
    )
    shown: dict[Stage, tuple[TaskID, float]] = {}
    lock = threading.Lock()

    def show(stage: Stage) -> None:
        with lock:
            if stage not in shown:
                shown[stage] = bars.add_task(printable(stage.label), total=stage.total, amount=""), time.monotonic()
            bar, started = shown[stage]
        seconds = time.monotonic() - started
        bars.update(bar, completed=stage.done, amount=_amount(stage, seconds))
        if stage.finished and bars.disable:
            say(f"{stage.label}: {_amount(stage, seconds)}, {seconds:.1f} s", stderr=True)

    with bars, listening(show):
        yield
