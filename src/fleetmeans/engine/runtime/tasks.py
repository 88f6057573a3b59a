"""Running many small problems at once, each whole on one thread.

`ThreadPoolExecutor` cannot do this job. It refuses all work once the main thread has ended, though
other threads and `atexit` handlers may still be fitting. And if a thread cannot start, its `submit`
raises but leaves the item queued, so the caller cannot tell whether that item will run.
"""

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
    """Return `[work(item) for item in items]`, computed on up to `threads` threads.

    The calling thread calls `advance` each time an item is done. If one thread is enough, or none
    can start, it also does the work. An error or Ctrl-C cancels the running kernels and the items
    not yet begun, and is raised once all threads have ended.
    """
    results: list[Any] = [None] * len(items)
    pending = collections.deque(enumerate(items))
    outcomes = queue.SimpleQueue[BaseException | None]()  # None for each item done, or an error
    halt = Halt()  # once set, it cancels the kernels of every thread that has it in `halts`

    def work_through_items() -> None:
        """Do pending items until none are left or one fails, and report each to `outcomes`."""
        halts.set((*halts.get(), halt))
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = work(item)
                outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    workers: list[threading.Thread] = []
    wanted = min(threads, len(items))
    try:
        with contextlib.suppress(RuntimeError):  # the system allows no more threads
            for _ in range(wanted if wanted > 1 else 0):
                worker = threading.Thread(target=copy_context().run, args=(work_through_items,))
                worker.start()
                workers.append(worker)
        for index, item in enumerate(items):
            if workers:
                error = outcomes.get()  # of whichever item ends next
                if error is not None:
                    raise error
            else:
                results[index] = work(item)
            advance()
    except BaseException:
        pending.clear()
        halt.set()
        for worker in workers:
            worker.join()
        raise
    return results
