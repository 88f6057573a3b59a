"""Helper threads, which stay for the next call.

ThreadPoolExecutor would refuse work once the main thread has ended, while another may still fit,
and takes longer to hand over a job than many kernels take to run.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.queue import END, FINISHED, ROUND, linger


class _Job:
    """One helper's call of a kernel, which the caller may withdraw until it starts."""

    def __init__(self, args: tuple[Any, ...], brief: bool) -> None:
        self.args: tuple[Any, ...] | None = args
        self.brief = brief
        self.results: list[Any] = []
        self.error: BaseException | None = None
        self.running, self.done = threading.Lock(), threading.Lock()
        self.done.acquire()

    def close(self) -> None:
        """Withdraw the job, or wait for it if it has started."""
        with self.running:
            self.args = None


class Crew:
    """Some threads and the queue that they claim from, for one caller at a time."""

    def __init__(self) -> None:
        self._queue, self._round, self._started = np.zeros(FINISHED + 1, np.int64), 0, 0
        #: One for each helper. A shared one would wake a sleeper while another is still awake.
        self._inboxes: list[SimpleQueue[_Job | None]] = []
        linger(np.ones_like(self._queue), 0, ROUND, 0)  # compiles it in the caller's thread

    def _serve(self, inbox: SimpleQueue[_Job | None]) -> None:
        while self._do(inbox.get(), inbox):  # a call of its own, so that nothing outlives the job
            pass

    def _do(self, job: _Job | None, inbox: SimpleQueue[_Job | None]) -> bool:
        if job is None:
            return False
        with job.running:
            this_round, counted = self._round, int(job.brief and job.args is not None)
            self._started += counted
            try:
                if job.args is not None:
                    job.results.append(job.args[0](self._queue, *job.args[1:]))
            except BaseException as error:
                job.error = error
        job.done.release()
        # After long work, the caller needs this core to wake up on.
        stays = job.brief and inbox.empty()
        linger(self._queue, counted, ROUND, this_round + stays)
        return True

    def run(
        self,
        kernel: Callable[..., Any],
        items: int,
        step: int,
        each: list[tuple[Any, ...]],
        brief: bool,
    ) -> list[Any]:
        """Call `kernel(queue, *args)` for each thread's arguments. If `brief`, take part.

        After an exception the crew is dismissed: a second Ctrl-C can leave its kernels running.
        """
        jobs, queue = [_Job((kernel, *args), brief) for args in each[brief:]], self._queue
        self._round += 1
        queue[:FINISHED] = 0, items, step, self._round
        try:
            while len(self._inboxes) < len(jobs):
                self._inboxes.append(inbox := SimpleQueue[_Job | None]())
                threading.Thread(
                    target=self._serve, args=(inbox,), name="fleetmeans", daemon=True
                ).start()
            for inbox, job in zip(self._inboxes, jobs, strict=False):
                inbox.put(job)
            results = [kernel(queue, *each[0])] if brief else []
            if brief:
                linger(queue, 0, FINISHED, self._started)
            else:
                for job in jobs:
                    job.done.acquire()
            for job in jobs:
                job.close()
                if job.error:
                    raise job.error
                results += job.results
        except BaseException:
            queue[END] = 0
            for inbox in self._inboxes:
                inbox.put(None)
            for job in jobs:
                job.close()
            raise
        return results


#: Crews without a caller. A forked child has none of their threads.
idle_crews: list[Crew] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle_crews.clear)
