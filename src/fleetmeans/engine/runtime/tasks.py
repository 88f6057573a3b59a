"""Whole problems on threads of their own, for work that is too small to be shared within."""

import collections
import queue
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from fleetmeans_kernels.runtime.kernel import halting

Item = TypeVar("Item")
Result = TypeVar("Result")


def each_on_a_thread(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    advance: Callable[[], object] = lambda: None,
) -> list[Result]:
    """Return `work` of each item, done on up to so many threads. `advance` is called after each.

    An error or Ctrl-C halts them all.
    """
    if min(threads, len(items)) < 2:
        return [(work(item), advance())[0] for item in items]
    results: list[Any] = [None] * len(items)
    pending, done = collections.deque(enumerate(items)), queue.SimpleQueue[BaseException | None]()

    def serve() -> None:
        try:
            while pending:
                try:
                    at, item = pending.popleft()
                except IndexError:
                    return
                results[at] = work(item)
                done.put(None)
        except BaseException as error:
            done.put(error)

    workers = [
        threading.Thread(target=copy_context().run, args=(serve,))
        for _ in range(min(threads, len(items)))
    ]
    try:
        for worker in workers:
            worker.start()
        for _ in items:
            if (error := done.get()) is not None:
                raise error
            advance()
    except BaseException:
        pending.clear()
        with halting(started := {worker.ident: worker for worker in workers if worker.ident}):
            for worker in started.values():
                worker.join()
        raise
    return results
