"""Reading the next items of some iterators on threads, while the present one is worked on."""

import collections
import itertools
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class _Ahead(Generic[Item]):
    """One iterator, of which up to `depth` items are read before they are asked for.

    Its thread never waits. It ends when enough items are ready, and another starts when one is
    taken. So an iterator that its user has abandoned cannot hold up the end of the program.
    """

    def __init__(self, items: Iterator[Item], depth: int) -> None:
        self._items = items
        self._depth = depth
        #: The items that are ready, and after the last one the exception that has ended them.
        self._ready = queue.SimpleQueue[Item | BaseException]()
        self._lock = threading.Lock()
        self._is_reading = False
        self._has_ended = False
        self._thread: threading.Thread | None = None
        self._resume()

    def _goes_on(self) -> bool:
        """Tell the reading thread whether to read another item. If not, it counts as gone."""
        with self._lock:
            self._is_reading = not self._has_ended and self._ready.qsize() < self._depth
            return self._is_reading

    def _read(self) -> None:
        """Read items until enough are ready, or there are no more."""
        while self._goes_on():
            try:
                self._ready.put(next(self._items))
            except BaseException as error:
                self._has_ended = True
                self._ready.put(error)

    def _resume(self) -> None:
        """Start a thread that reads, unless one is at work or the items have ended."""
        with self._lock:
            if self._is_reading or self._has_ended:
                return
            self._is_reading = True
        thread = threading.Thread(target=self._read, name="fleetmeans reader")
        try:
            thread.start()
        except RuntimeError:  # the system allows no more threads
            self._read()
        else:
            self._thread = thread

    def __iter__(self) -> Iterator[Item]:
        while True:
            outcome = self._ready.get()
            if isinstance(outcome, StopIteration):
                return
            if isinstance(outcome, BaseException):
                raise outcome
            self._resume()
            yield outcome
            del outcome

    def stop(self) -> None:
        """Read no further item, and wait for the one that is being read."""
        self._has_ended = True
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()


def read_ahead(iterators: Iterable[Iterator[Item]], threads: int, depth: int) -> Iterator[Item]:
    """Yield the items of some iterators, one iterator after another.

    Up to `threads` iterators are read at once, each at most `depth` items ahead. An error is raised
    when its turn comes.
    """
    waiting = iter(iterators)
    started = collections.deque[_Ahead[Item]]()
    try:
        while True:
            for items in itertools.islice(waiting, threads - len(started)):
                started.append(_Ahead(items, depth))
            if not started:
                return
            yield from started[0]
            started.popleft()
    finally:
        for one in started:
            one.stop()
