"""Work on batches in other threads, while this one goes on reading and writing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from tokenmill import progress
from tokenmill.arrays.documents import Documents

T = TypeVar("T")

AHEAD_BYTES = 32 << 20  # enough to work on while a shard is being written


def overlapped(work: Callable[[Documents], T], batches: Iterable[Documents], threads: int) -> Iterator[T]:
    """Yield what `map` would. Nothing more is read while `AHEAD_BYTES` of text wait, so a huge batch goes alone.

    Batches are read in the caller's thread, so a reader needs no lock, and its errors and waits are the caller's.
    """
    if threads <= 1:
        yield from map(work, batches)
        return
    pool, pending = ThreadPoolExecutor(threads, "overlap"), deque[tuple[Future[T], int]]()
    try:
        for batch in batches:
            progress.check_cancelled()
            pending.append((pool.submit(copy_context().run, work, batch), len(batch.ragged("text").data)))
            del batch
            while pending and (pending[0][0].done() or sum(size for _, size in pending) >= AHEAD_BYTES):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
