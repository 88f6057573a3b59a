"""Whole problems on threads of their own, for work that is too small to be shared within."""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from fleetmeans_kernels.runtime.job import Halt, halts

Item = TypeVar("Item")
Result = TypeVar("Result")


def each_on_a_thread(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    advance: Callable[[], object] = lambda: None,
) -> list[Result]:
    """Return `work` of each item, done on up to so many threads. `advance` is called after each.

    An error or Ctrl-C halts them all. If no thread can start, the calling one does the work.
    """
    results: list[Any] = [None] * len(items)
    pending = collections.deque(enumerate(items))
    done = queue.SimpleQueue[BaseException | None]()
    halt = Halt()

    def serve() -> None:
        halts.set((*halts.get(), halt))
        try:
            while True:
                try:
                    at, item = pending.popleft()
                except IndexError:
                    return
                results[at] = work(item)
                done.put(None)
        except BaseException as error:
            done.put(error)

    workers: list[threading.Thread] = []
    wanted = min(threads, len(items))
    try:
        with contextlib.suppress(RuntimeError):  # the system allows no more threads
            for _ in range(wanted if wanted > 1 else 0):
                worker = threading.Thread(target=copy_context().run, args=(serve,))
                worker.start()
                workers.append(worker)
        for at, item in enumerate(items):
            if not workers:
                results[at] = work(item)
            elif (error := done.get()) is not None:
                raise error
            advance()
    except BaseException:
        pending.clear()
        halt.set()
        for worker in workers:
            worker.join()
        raise
    return results
