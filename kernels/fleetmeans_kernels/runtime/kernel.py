"""Kernels as Python calls them."""

from typing import Any

from fleetmeans_kernels.runtime.arguments import KNOWN_TYPES, bind
from fleetmeans_kernels.runtime.jit import Function
from fleetmeans_kernels.runtime.job import BoundJob, empty_job
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.queue import FUNCTION
from fleetmeans_kernels.runtime.signatures import type_text

#: The `header` of a job for the calling thread alone: one item, one thread and no helpers.
_SERIAL = 1, 1, 1, 0, 0, 0, 0
#: The value of `own` in `kernel.bind` for one thread without arguments of its own.
NO_SCRATCH: tuple[tuple[Any, ...], ...] = ((),)


class kernel(Compiled):
    """A function that Python calls. It runs without the GIL, and returns up to three counts.

    If its first parameter is `queue`, that is the job itself: the kernel claims its items from it
    on several threads, or it runs further jobs through it.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        #: The address of the code, by the hash of the arguments' types.
        self._addresses: dict[int, int] = {}
        self._has_queue = function.__code__.co_varnames[:1] == ("queue",)

    def bind(
        self, header: tuple[int, ...], shared: tuple[Any, ...], own: tuple[tuple[Any, ...], ...]
    ) -> BoundJob:
        """Return the job that calls the kernel with the `shared` arguments and each thread's `own`.

        `header` has the items in a claim, all items, the threads, whether the caller only waits,
        the work, the polls before a helper sleeps, and the address of the code that shares the job
        out, or zero. `own` has one tuple for each thread. The kernel is loaded or compiled if these
        argument types are new to it.
        """
        job = empty_job(len(own))
        job.arguments = shared, own
        if self._has_queue:
            shared = job, *shared
        # This compiled `bind` writes the header and the arguments into the job. It returns a hash
        # of the arguments' types, or zero if it fails.
        key = bind.call(job, KNOWN_TYPES, header, shared, own)
        if key not in self._addresses:
            if not key:
                raise TypeError(f"The arguments of {self.name} are too many, or differ by thread.")
            self._addresses[key] = self.address_for(", ".join(map(type_text, shared + own[0])))
        job[FUNCTION] = self._addresses[key]  # the header's word for the code to call
        return job

    def __call__(self, *args: Any) -> int:
        """Run the kernel in this thread, and return its first count."""
        return self.bind(_SERIAL, args, NO_SCRATCH).run()

    def job(self, *args: Any) -> BoundJob:
        """Return a job that calls the kernel with these arguments on one thread. It is not run."""
        return self.bind(_SERIAL, args, NO_SCRATCH)
